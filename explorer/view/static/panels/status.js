// The last lines: what is computing, what the picture is made of, and what must be known to read it rightly.

import { div, fill, h } from "../../../web/static/dom.js";
import { changes, memo } from "../../../web/static/memo.js";
import { count, counted, percent } from "../format.js";
import { axesOf } from "../plot/motion.js";

const GONE = "The kernel is gone, so nothing new can be shown. Run the cell again.";
const PREDATING = "The findings, the strip and prediction depth predate the edits made on this page.";
const TRUST = [
  "Trustworthiness is 1 if the points drawn near each other are near in the layer too, and about 0.5 for a random picture.",
  "Neighbors kept is stricter: of each point’s 15 nearest rows in the layer, the share that are also its 15 nearest here.",
].join("\n");

/**
 * @param {Host} host
 * @param {Scene} scene
 */
function activity(host, { panes, colorPending, state }) {
  if (!host.connected()) return GONE;
  const waiting = colorPending || state.export || state.switching || panes.some((pane) => !pane.settled);
  const { status } = host;
  if (!status || (status.idle && waiting)) return waiting ? "Waiting for the kernel…" : "";
  if (status.idle) return `Working ahead: ${status.task}`;
  return status.stage && !status.task.includes(status.stage) ? `${status.task} · ${status.stage}` : `${status.task}…`;
}

/** Never rounds to a perfect score what is not. */
const scoreText = (/** @type {number} */ score) =>
  score > 0.99 && score < 1 ? Math.min(score, 0.999).toFixed(3) : score.toFixed(2);

/**
 * Neighbors kept is a mean over the rows in scope. Trustworthiness belongs to the whole picture.
 * @param {any} trust See kinds/score_colors.py.
 * @param {Uint8Array | null} passing
 */
function trustFacts(trust, passing) {
  if (!trust) return [];
  const { values, divisor, trustworthiness: score } = trust;
  let [sum, rows] = [0, 0];
  for (let row = 0; passing && row < values.length; row++) {
    if (!passing[row] || values[row] > divisor) continue;
    sum += values[row];
    rows++;
  }
  const kept = passing ? (rows ? sum / divisor / rows : null) : trust.mean;
  const caveats = [trust.estimated && "estimate", passing && "all rows"].filter(Boolean).join(", ");
  return [
    score != null && `trustworthiness ${scoreText(score)}${caveats && ` (${caveats})`}`,
    kept != null && `neighbors kept ${percent(kept)}`,
  ];
}

/**
 * @param {Scene} scene
 * @param {(string | false)[]} trust
 */
function facts({ catalog, panes: [{ picture }], filtered, passingCount, excluded }, trust) {
  if (!picture) return [];
  const { rows, total } = catalog;
  const { layout } = picture;
  const { drawn } = axesOf(layout);
  return [
    drawn < rows ? `${count(drawn)} of ${counted(rows, "point")}` : counted(rows, "point"),
    total === null ? "the first of a longer stream" : total > rows && `sampled from ${count(total)}`,
    filtered && `${count(passingCount)} pass the filter`,
    excluded && `${count(excluded.reduce((sum, out) => sum + out, 0))} excluded`,
    counted(layout.features, "feature"),
    layout.pooling && `pooling: ${layout.pooling}`,
    layout.variance ? `${percent(layout.variance)} of the variance` : "",
    ...trust,
  ].filter((fact) => typeof fact === "string" && fact !== "");
}

/** @param {(string | undefined)[]} texts */
function paragraphs(texts) {
  return [...new Set(texts)].filter(Boolean).map((text) => h("p", {}, text));
}

/** @param {Context} context */
export function status({ host }) {
  const doing = h("span", { class: "xv-doing xv-clip", role: "status" });
  const bar = h("progress", { max: 1, "aria-label": "Progress" });
  const figures = h("span", { class: "xv-facts" });
  const notes = div("xv-notes");
  const warnings = h("div", { class: "xv-warnings", role: "note", "aria-label": "Warnings" });
  const [doingDiffers, factsDiffer, notesDiffer, warningsDiffer] = [changes(), changes(), changes(), changes()];
  const trustOf = memo(trustFacts);
  let message = "";
  return {
    element: h("div", { class: "xv-status xv-row", "data-testid": "status" }, warnings, bar, doing, notes, figures),
    /** @param {string} text Stays until the next one. */
    showMessage(text) {
      message = text;
    },
    /** @param {Scene} scene */
    update(scene) {
      const text = activity(host, scene);
      if (doingDiffers(text)) doing.textContent = text;
      doing.classList.toggle("xv-warnings", text === GONE);
      bar.hidden = !host.status || host.status.idle || !host.connected();
      bar.value = host.status?.done || 0;
      const { picture } = scene.panes[0];
      const trust = picture && host.results.get({ ...picture.address, kind: "trust" });
      const known = facts(scene, trustOf(trust, scene.passing)).join(" · ");
      if (factsDiffer(known)) Object.assign(figures, { textContent: known, title: trust ? TRUST : "" });
      // While another checkpoint loads, the picture on screen is still of the previous one.
      const { checkpoint } = picture?.address ?? scene.state;
      const own = (/** @type {boolean} */ warning) =>
        (host.notes[checkpoint ?? ""] ?? []).flatMap((note) => (note.warning === warning ? [note.text] : []));
      const remarks = [
        message,
        scene.filterProblem,
        !host.live && scene.edits?.unscored ? PREDATING : "",
        ...scene.panes.map(({ picture }) => picture?.layout.note),
        host.catalog.note,
        ...own(false),
      ];
      if (notesDiffer(...remarks)) fill(notes, ...paragraphs(remarks));
      if (warningsDiffer(...own(true))) fill(warnings, ...paragraphs(own(true)));
    },
  };
}
