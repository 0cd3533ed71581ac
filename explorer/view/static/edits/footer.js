// Under the side panels: where the edits are kept, any that are not, and Undo.

import { div, fill, h } from "../../../web/static/dom.js";
import { changes } from "../../../web/static/memo.js";
import { textButton } from "../controls/icons.js";
import { undo } from "./making.js";

const EDITING_PANELS = ["selection", "neighbors", "review"];

/** @type {PartMaker} */
export function editsFooter({ host }) {
  const line = h("span", { class: "xv-clip" });
  const alerts = h("div", { class: "xv-warnings", role: "alert" });
  const button = textButton("Undo", { icon: "undo", onclick: () => host.connected() && undo(host) });
  const element = h("div", { class: "xv-edits", "data-testid": "edits" }, alerts, div("xv-row", line, button));
  const [lineDiffers, warningsDiffer] = [changes(), changes()];
  const textOf = (/** @type {(Node | string | false)[]} */ parts) =>
    parts.map((part) => (part instanceof Node ? part.textContent : part)).join();
  return {
    element,
    update(scene) {
      if (!scene.edits) return void Object.assign(element, { hidden: true });
      const [report, last] = [host.edits.report(scene), host.connected() && host.edits.last()];
      const { decisions } = scene.edits;
      if (lineDiffers(textOf(report.line), decisions)) fill(line, ...report.line);
      if (warningsDiffer(textOf(report.warnings), decisions)) fill(alerts, ...report.warnings);
      Object.assign(button, { ariaDisabled: String(!last), title: last ? `Undo: ${last.text}` : "Nothing to undo" });
      element.hidden = !(
        decisions.size ||
        last ||
        report.warnings.length ||
        EDITING_PANELS.includes(scene.state.panel)
      );
    },
  };
}
