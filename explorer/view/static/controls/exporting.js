// The Export button: asks the kernel for the file, and hands it to the user when it comes.

import { download, h } from "../../../web/static/dom.js";
import { fileName, sentence } from "../format.js";
import { icon } from "./icons.js";

/**
 * @param {Context} context
 * @param {(message: string) => void} showMessage
 * @returns {Part}
 */
export function exportButton({ host }, showMessage) {
  /** Names the press that this page awaits, so that neither a reload nor another tab downloads the file again. */
  let awaited = 0;
  const text = h("span");
  const press = () => {
    awaited = host.state.export ? 0 : 1 + Math.floor(Math.random() * 1e9);
    showMessage("");
    host.set({ export: awaited });
  };
  const title = "Download this view as one HTML file, with the main layers and the methods that you have used";
  const element = h("button", { class: "xv-button xv-primary", title, onclick: press }, icon("download"), text);
  return {
    element,
    update({ state }) {
      text.textContent = state.export ? "Cancel" : "Export";
      const address = { kind: "export", number: awaited };
      const [result, failure] = [host.results.get(address), host.results.failure(address)];
      if (!result && !failure) return;
      const name = fileName(host.catalog.title, "html");
      if (result) download(name, new Blob([result.file], { type: "text/html" }));
      const size = result && (result.file.length / 1e6).toFixed(1);
      showMessage(failure ? `Export failed. ${sentence(failure)}` : `Exported ${name} (${size} MB).`);
      awaited = 0;
      host.set({ export: 0 });
    },
  };
}
