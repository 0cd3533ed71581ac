// The suspects one at a time, to be decided from the keyboard.

import { div, fill, h } from "../../../web/static/dom.js";
import { changes } from "../../../web/static/memo.js";
import { rankingAddress } from "../data/addresses.js";
import { categoryColor } from "../data/paint.js";
import { panelChanges } from "../data/results.js";
import { chooser, classQuestion } from "../edits/chooser.js";
import { edit, undo } from "../edits/making.js";
import { breakable, hint, link, missingResult, scopeText, swatch } from "../elements.js";
import { count, counted, editFacts, itemText, percent, valueText } from "../format.js";
import { pictureOf } from "./gallery.js";
import { largePicture, largePictureOf } from "./large_picture.js";
import { inScope } from "./rankings.js";
import { addPanel } from "./tabs.js";

/**
 * @typedef {object} Suspect
 * @property {number} row
 * @property {number} suggested
 * @property {string} [step] The id of the edit that decided it.
 */

/**
 * @param {Scene} scene
 * @param {Suspect} suspect
 * @param {RowEdits} edits
 */
function evidence(scene, { row, suggested }, { stored: { classes } }) {
  const [label, prediction, confidence] = ["label", "prediction", "confidence"].map((name) => scene.table.get(name));
  const named = (/** @type {number} */ code) => [
    swatch(categoryColor(scene.catalog.palette, classes, code)),
    h("b", {}, ...breakable(classes.names[code] ?? "missing")),
  ];
  const sure = confidence?.kind === "numbers" ? `, ${percent(confidence.values[row])}` : "";
  const facts = [...(prediction ? [["model", valueText(prediction, row) + sure]] : []), ...editFacts(scene, row)];
  const lines = [
    ["label", ...named(label?.kind === "categories" ? label.codes[row] : -1)],
    ["suggested", ...named(suggested)],
    ...facts,
  ].flatMap(([name, ...value]) => [h("dt", {}, name), " ", h("dd", {}, ...value), " "]);
  return h("dl", { class: "xv-values" }, ...lines);
}

/**
 * The queue is fixed when the review starts, so that it does not move when the scores are computed again. Keys act on
 * the queue and not on what is drawn, so none is lost however fast they come.
 * @param {Context} context
 * @returns {Part}
 */
function reviewPanel(context) {
  const { host, root, signal } = context;
  /** @type {Suspect[] | null} */
  let queue = null;
  let place = 0;
  const [heading, picture, facts] = [h("h3"), div("xv-review xv-column"), div("xv-item xv-column")];
  const takeKeys = () => element.focus({ preventScroll: true });
  const choice = chooser(takeKeys);

  /** @param {number} to */
  function go(to) {
    place = Math.max(0, Math.min(queue?.length ?? 0, to));
    choice.close();
    host.set({ focus: queue?.[place]?.row ?? null });
    host.changed();
  }
  /** @type {(action: EditStep["action"], value?: string) => void} */
  function decide(action, value) {
    const suspect = queue?.[place];
    if (!suspect || !host.connected()) return;
    suspect.step = edit(host, action, [suspect.row], { value, replace: true });
    go(place + 1);
  }
  function back() {
    const previous = queue?.[place - 1];
    if (previous?.step && previous.step === host.edits.last()?.id && host.connected()) {
      previous.step = undefined;
      undo(host);
    }
    go(place - 1);
  }
  function other() {
    const [{ edits, table }, suspect] = [context.scene(), queue?.[place]];
    if (!edits || !suspect || !host.connected()) return;
    const original = table.get(edits.labels ? "original_label" : "label");
    const own = original?.kind === "categories" && edits.stored.classValues[original.codes[suspect.row]];
    choice.ask(
      classQuestion(host.catalog, edits.stored, (value) => (value === own ? decide("keep") : decide("relabel", value))),
    );
  }
  const accept = () => decide("relabel", context.scene().edits?.stored.classValues[queue?.[place]?.suggested ?? -1]);

  /** @type {[keys: string[], shown: string, text: string, title: string, act: () => void][]} */
  const commands = [
    [["a"], "A", "Accept", "Give it the suggested label", accept],
    [["k"], "K", "Keep", "Its label is right", () => decide("keep")],
    [["o"], "O", "Other", "Choose another label", other],
    [["e"], "E", "Exclude", "Leave it out of the scores and of training", () => decide("exclude")],
    [["arrowleft", "backspace"], "←", "Back", "Go back, and undo what you decided there", back],
    [["arrowright"], "→", "Skip", "Go on without deciding", () => go(place + 1)],
  ];
  const buttons = commands.map(([, shown, text, title, onclick]) =>
    h("button", { class: "xv-button", title, "aria-label": text, onclick }, h("kbd", {}, shown), text),
  );
  const keys = div("xv-review-keys", ...buttons);
  const element = h("div", { tabindex: -1 }, heading, picture, facts, choice.element, keys);

  /** @param {KeyboardEvent} event */
  function onKey(event) {
    const { target, key } = event;
    if (element.hidden || event.ctrlKey || event.metaKey || event.altKey) return;
    if (target instanceof Element && target.matches("input, select, [role=tab], .xv-chooser *, .xv-popup *")) return;
    const leave = () => host.set({ panel: "suspects", focus: null });
    const act = key === "Escape" ? leave : commands.find(([own]) => own.includes(key.toLowerCase()))?.[4];
    // Elsewhere in the view these select all rows or play the layers, which would end the review.
    if (target === element && !event.shiftKey && (key === "Enter" || key === " ")) event.preventDefault();
    if (!act) return;
    event.preventDefault();
    event.stopPropagation();
    // A key that is held down must not decide rows that nobody has seen.
    if (!event.repeat || key === "ArrowRight") act();
  }
  (host.live ? root : document.body).addEventListener("keydown", onKey, { capture: true, signal });

  const [askedDiffers, pictureDiffers, factsDiffer] = [changes(), panelChanges(host), changes()];
  let round = 0;
  const again = () => {
    round++;
    host.changed();
  };
  let wasOpen = false;
  new MutationObserver(() => {
    wasOpen &&= !element.hidden;
  }).observe(element, { attributeFilter: ["hidden"] });

  /** @param {Scene} scene */
  function update(scene) {
    const { state, edits, panes } = scene;
    const address = rankingAddress(host, "suspects", panes[0].requested);
    const ranking = host.results.get(address);
    const [opened, alone] = [!wasOpen, panes[0].picture?.address.subset];
    wasOpen = true;
    if (askedDiffers(state.layer, state.checkpoint, state.filter, state.whole_run, alone, round) || opened)
      queue = null;
    if (opened && (!host.live || root.matches(":focus-within"))) takeKeys();
    if (!queue && ranking && edits) {
      queue = [...inScope(ranking, scene).first].map((i) => ({
        row: ranking.rows[i],
        suggested: ranking.suggested[i],
      }));
      go(0);
    }
    // The Undo button goes back too.
    const [previous, undone] = [queue?.[place - 1], host.edits.steps().at(-1)?.of];
    if (previous && undone && previous.step === undone) {
      previous.step = undefined;
      go(place - 1);
    }
    const suspect = queue?.[place];
    const found = suspect && largePictureOf(host, suspect.row);
    const connected = host.connected();
    buttons.forEach((button, i) => {
      button.ariaDisabled = String(i === 4 ? !queue || !place : !suspect || (i < 4 && !connected));
    });

    if (pictureDiffers(queue ? [] : [address], queue, suspect, found)) {
      element.dataset.row = String(suspect?.row ?? "");
      if (queue && suspect) {
        const [{ row }, text] = [suspect, scene.table.get("text")];
        const large = typeof found === "object" && found?.bytes ? largePicture(context, row, found) : null;
        const where = h("span", {}, ` · row ${row}${itemText(scene, row)}`);
        fill(heading, `Suspect ${count(place + 1)} of ${count(queue.length)}`, where);
        const small = host.catalog.atlas && pictureOf(context, row);
        fill(picture, ...(large ?? [small]), text && h("blockquote", {}, valueText(text, row)));
      } else {
        fill(heading, "Review");
        fill(picture, !queue && missingResult(host, address, "suspects"));
      }
    }
    if (!factsDiffer(queue, suspect, scene.table)) return;
    if (suspect && edits) return fill(facts, evidence(scene, suspect, edits));
    const decided = queue?.filter(({ row }) => edits?.reviewed?.[row] || edits?.excluded?.[row]).length ?? 0;
    const among = scene.passing ? ` among the rows ${scopeText(scene)}` : "";
    const end = queue?.length
      ? [`You have decided ${count(decided)} of ${counted(queue.length, "suspect")}. `, link("Look for more", again)]
      : [`No suspect is left to review${among}.`];
    fill(facts, queue && hint(...end));
  }
  return { element, update };
}

addPanel({
  tab: "Findings",
  name: "review",
  title: "Review",
  position: 99,
  build: reviewPanel,
  applies: ({ catalog }) => catalog.applies.suspects,
});
