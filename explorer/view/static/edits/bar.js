// Tag, Relabel and Exclude for some rows, with the ways to take each back.

import { div, fill, h } from "../../../web/static/dom.js";
import { changes } from "../../../web/static/memo.js";
import { icon, textButton } from "../controls/icons.js";
import { clipped } from "../elements.js";
import { count, counted } from "../format.js";
import { chooser, classQuestion, tagQuestion } from "./chooser.js";
import { edit } from "./making.js";

/** @import { RowList } from "../data/rows.js" */

const GONE = "The kernel is gone, so no edit can be stored. Run the cell again.";

/**
 * @param {Context} context
 * @param {(scene: Scene) => RowList} rowsOf The rows to edit, all of which are in the scope.
 * @returns {Part}
 */
export function editBar(context, rowsOf) {
  const { host } = context;
  const rows = () => rowsOf(context.scene());
  const among = (/** @type {Uint8Array | null | undefined} */ mask) =>
    Array.from(mask ? rows() : []).filter((row) => mask?.[row]);
  const choice = chooser(() => opener.focus({ preventScroll: true }));

  /** @type {(text: string, act: (edits: RowEdits) => void) => HTMLButtonElement} */
  function button(text, act) {
    const onclick = () => {
      const { edits } = context.scene();
      if (!edits || made.ariaDisabled === "true") return;
      const wasOpen = !choice.element.hidden && opener === made;
      choice.close();
      opener = made;
      if (!wasOpen) act(edits);
    };
    const made = textButton(text, { onclick });
    return made;
  }
  const tag = button("Tag", (edits) => choice.ask(tagQuestion(edits, (value) => edit(host, "tag", rows(), { value }))));
  const relabel = button("Relabel", ({ stored }) =>
    choice.ask(classQuestion(host.catalog, stored, (value) => edit(host, "relabel", rows(), { value }))),
  );
  const exclude = button("Exclude", () => edit(host, "exclude", rows()));
  const include = button("Include", ({ excluded }) => edit(host, "include", among(excluded)));
  const restore = button("Restore label", ({ reviewed }) => edit(host, "restore", among(reviewed)));
  let opener = tag;

  const tags = div("xv-buttons");
  const buttons = div("xv-buttons", tag, relabel, exclude, include, restore);
  const element = h(
    "div",
    { class: "xv-edit-bar xv-column", role: "group", "aria-label": "Edit" },
    buttons,
    choice.element,
    tags,
  );
  const [differs, subjectDiffers] = [changes(), changes()];

  return {
    element,
    update(scene) {
      const { edits, state, passing } = scene;
      const [size, gone] = [rowsOf(scene).length, !host.connected() && GONE];
      if (subjectDiffers(state.selection, state.focus, gone)) choice.close();
      if (!differs(state.selection, state.focus, passing, edits, gone)) return;
      element.hidden = !edits || !size;
      if (!edits || !size) return;
      const [out, reviewed] = [edits.excluded, edits.reviewed].map((mask) => among(mask).length);
      /** @type {[HTMLElement, number, string, (string | null)?][]} */
      const states = [
        [tag, size, `Mark ${counted(size, "row")} with a name`],
        [relabel, size, `Give ${counted(size, "row")} another class`, edits.stored.whyNotRelabel],
        [exclude, size - out, `Leave ${counted(size - out, "row")} out of the scores and of training`],
        [include, out, `Take back the exclusion of ${counted(out, "row")}`],
        [restore, reviewed, `Take back the new label or the review of ${counted(reviewed, "row")}`],
      ];
      for (const [each, affected, title, reason] of states) {
        Object.assign(each, {
          hidden: !affected,
          title: gone || reason || title,
          ariaDisabled: String(Boolean(gone || reason)),
        });
      }
      const chips = [...edits.tags].flatMap(([value, mask]) => {
        const tagged = among(mask);
        const title = `Take this tag off ${counted(tagged.length, "row")}`;
        const onclick = () => gone || edit(host, "untag", tagged, { value });
        const chip = { class: "xv-chip xv-row", "aria-label": `Untag ${value}`, title, onclick };
        return tagged.length
          ? h("button", chip, clipped(value), size > 1 && h("small", {}, count(tagged.length)), icon("close"))
          : [];
      });
      fill(tags, ...chips);
      tags.hidden = !chips.length;
    },
  };
}
