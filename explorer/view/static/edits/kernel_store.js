// In a notebook, edits go to the kernel, which writes their file. Until it has answered, they count as not stored.

import { div, h } from "../../../web/static/dom.js";
import { memo } from "../../../web/static/memo.js";
import { rowsFromWire } from "../data/rows.js";
import { link } from "../elements.js";
import { counted, sentence } from "../format.js";
import { standing, stepText } from "./decisions.js";
import { edit, editAgain, timeOf } from "./making.js";

/**
 * @typedef {StoredEdits & { file: string, path: string, last: string | null, answered: string[],
 *   refused: (EditStep & { reason: string })[], undoable: string[] }} Answer See edit_sync.py.
 */

/** An answer usually comes sooner than this, and a warning would only flash. */
const PATIENCE_MS = 1500;

/**
 * Python that makes these edits, so that those which no kernel has stored can be made again.
 * @param {EditStep[]} steps
 * @param {StoredEdits} stored
 */
function codeFor(steps, { classValues, classes }) {
  const lines = steps.map(({ action, rows, value = "" }) => {
    const number = classes.originals && /^-?\d+$/.test(classValues.join("").replaceAll("-", ""));
    const last = action === "relabel" && number ? value : JSON.stringify(value);
    const list = `[${Array.from(rowsFromWire(rows)).join(", ")}]`;
    if (action === "restore") return `session.relabel(${list}, session.samples["original_label"])`;
    return action === "undo" ? "session.undo()" : `session.${action}(${list}${value && `, ${last}`})`;
  });
  return h(
    "code",
    { style: "display: block; max-height: 6em; overflow: auto; white-space: pre-wrap" },
    lines.join("\n"),
  );
}

/**
 * @param {() => Host} getHost
 * @param {(step: EditStep) => void} send
 * @param {AbortSignal} signal
 * @returns {EditStore}
 */
export function kernelStore(getHost, send, signal) {
  /** @type {EditStep[]} */
  let sent = [];
  /** @returns {Answer} */
  const answer = () => getHost().results.get({ kind: "edits" });
  const unanswered = memo((/** @type {EditStep[]} */ all, /** @type {Answer} */ { answered }) => {
    const known = new Set(answered);
    return all.filter(({ id }) => !known.has(id));
  });
  const steps = () => (sent.length ? unanswered(sent, answer()) : sent);

  /** The steps that no file is known to have, less any that an undo among them has taken back. */
  function unsafe() {
    const all = [...(answer()?.refused ?? []).filter(({ action }) => action !== "undo"), ...steps()];
    const left = new Set(standing(all));
    return all.filter((step) => left.has(step) || (step.action === "undo" && !all.some(({ id }) => id === step.of)));
  }
  const mayBeLost = (/** @type {string} */ why) => [
    h("p", {}, `${why} ${counted(unsafe().length, "edit")} may not have been stored. To be sure, run this:`),
    codeFor(unsafe(), answer()),
  ];

  const leaving = (/** @type {Event} */ event) => unsafe().length > 0 && event.preventDefault();
  window.addEventListener("beforeunload", leaving, { signal });
  signal.addEventListener("abort", () => {
    if (!unsafe().length) return;
    const style = "max-width: 36em; padding: 1em; font: 14px/1.4 system-ui";
    const close = h("button", { onclick: () => note.remove() }, "Close");
    const note = h("div", { popover: "manual", role: "alert", style }, ...mayBeLost("The view was closed, and"), close);
    document.body.appendChild(note).showPopover();
  });

  /** @param {Answer["refused"]} refused */
  function refusal(refused) {
    const discard = () => {
      for (const { id } of refused) edit(getHost(), "undo", [], { of: id });
    };
    const retry = () => {
      discard();
      editAgain(getHost(), refused);
    };
    const what = refused.length > 2 ? counted(refused.length, "edit") : refused.map(stepText).join(" and ");
    const reason = sentence(refused[refused.length - 1].reason);
    const ways = [link("Try again", retry), " · ", link("Discard", discard)];
    return h("p", {}, h("b", {}, `Not stored: ${what}. `), `${reason} `, ...ways);
  }

  return {
    steps,
    add(step) {
      sent = [...steps(), step];
      if (getHost().connected()) send(step);
      setTimeout(() => getHost().changed(), timeOf(step) - Date.now() + PATIENCE_MS + 50);
    },
    last() {
      const [{ last, undoable }, waiting] = [answer(), steps()];
      const own = standing(waiting).at(-1);
      if (own) return { id: own.id, text: stepText(own) };
      if (!waiting.length) return last ? { id: undoable.at(-1), text: last } : null;
      // Undos are on their way, so the kernel's words for its last step are out of date.
      return { id: undoable.findLast((id) => !waiting.some((step) => step.of === id)), text: "the edit before" };
    },
    report() {
      const [{ file, path, actions }, waiting, connected] = [answer(), steps(), getHost().connected()];
      const refused = answer().refused.filter(({ id }) => !waiting.some((step) => step.of === id));
      const name = h("b", { title: path }, file);
      const stored = actions.length ? `${counted(actions.length, "edit")} in ` : "Edits will go to ";
      const line = [waiting.length && connected ? "Storing in " : stored, name, connected && waiting.length > 0 && "…"];
      if (!connected)
        return { line, warnings: unsafe().length ? [div("", ...mayBeLost("The kernel is gone, and"))] : [] };
      const late = waiting.length > 0 && Date.now() - timeOf(waiting[0]) >= PATIENCE_MS;
      const busy = `Not stored yet: ${counted(waiting.length, "edit")}, waiting for the kernel.`;
      return { line, warnings: [...(refused.length ? [refusal(refused)] : []), ...(late ? [h("p", {}, busy)] : [])] };
    },
  };
}
