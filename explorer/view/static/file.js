// The view in an exported file: its state is local, and all its results are in the page.

import { choice } from "../../web/static/choice.js";
import { h } from "../../web/static/dom.js";
import { pageData, pagePlotly } from "../../web/static/page.js";
import { mount } from "./app.js";
import { labelled, mainFirst } from "./controls/fields.js";
import { iconButton } from "./controls/icons.js";
import { layersAt } from "./data/models.js";
import { ResultStore } from "./data/results.js";
import { rowsFromWire } from "./data/rows.js";
import { colorOffer } from "./edits/edited_table.js";
import { pageStore } from "./edits/page_store.js";
import { linkToAddress } from "./link.js";
import { about, summary } from "./panels/about.js";

const data = await pageData();

/** @type {Host} */
const host = {
  live: false,
  catalog: data.catalog,
  state: { ...data.state, selection: rowsFromWire(data.state.selection) },
  layers: data.layers,
  notes: data.notes,
  status: null,
  results: new ResultStore(),
  edits: pageStore(() => host, data.edits),
  set(changes) {
    host.state = { ...host.state, ...changes };
    host.changed();
    writeAddress();
  },
  changed() {},
  connected: () => true,
  plotly: pagePlotly,
};
host.results.replaceAll(data.results);
const offerColors = colorOffer(host);
offerColors();
const writeAddress = linkToAddress(host);

/** @type {["layer" | "method" | "color", string, () => (string | [string, string])[]][]} */
const fields = [
  ["layer", "Layer", () => mainFirst(layersAt(host)).map(({ name }) => name)],
  ["method", "Projection", () => Object.entries(host.catalog.methods)],
  ["color", "Color", () => host.catalog.colors],
];
const pickers = fields.map(([field, label, options]) => {
  const { element, show } = choice(label, (value) => host.set({ [field]: value }));
  return { element: labelled(label, element, "xv-field xv-picker"), update: () => show(options(), host.state[field]) };
});

const { signal } = new AbortController();
const header = h(
  "header",
  { class: "xv-header xv-row" },
  h("h1", { class: "xv-clip" }, host.catalog.title),
  h("p", { class: "xv-clip" }, summary(host)),
);
const root = document.body.appendChild(
  h("main", { class: "xv xv-file" }, header, ...pickers.map(({ element }) => element)),
);
const { toggleTheme } = mount({ root, into: root, host, signal, pickers: [{ update: offerColors }, ...pickers] });
header.append(about(host, data.version, signal), iconButton("theme", "Switch between light and dark", toggleTheme));
