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
  let delivered = 0;
  const text = h("span");
  const press = () => {
    showMessage("");
    host.set({ export: host.state.export ? 0 : 1 + Math.floor(Math.random() * 1e9) });
  };
  const title = "Download this view as one HTML file, with the main layers and the methods that you have used";
  const element = h("button", { class: "xv-button xv-primary", title, onclick: press }, icon("download"), text);
  return {
    element,
    update({ state }) {
      text.textContent = state.export && host.connected() ? "Cancel" : "Export";
      element.disabled = !host.connected();
      // The press is part of the view's state, so a page that was reloaded meanwhile still gets the file.
      const address = { kind: "export", number: state.export };
      const [result, failure] = [host.results.get(address), host.results.failure(address)];
      if (!state.export || state.export === delivered || !(result || failure) || !host.connected()) return;
      delivered = state.export;
      const name = fileName(host.catalog.title, "html");
      if (result) download(name, new Blob([result.file], { type: "text/html" }));
      const done = result && `Exported ${name} (${(result.file.length / 1e6).toFixed(1)} MB). ${result.note}`;
      showMessage(failure ? `Export failed. ${sentence(failure)}` : done.trim());
      host.set({ export: 0 });
    },
  };
}
