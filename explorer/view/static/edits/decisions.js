// What each step does to the lines of the edits file. edits/editor.py does the same, and one test holds the two equal.

import { rowsFromWire } from "../data/rows.js";
import { counted } from "../format.js";

/**
 * @typedef {object} Decision A line of the file.
 * @property {number} row -1 for an item that is not among the rows.
 * @property {string} action
 * @property {string} value
 * @property {number} [line] The stored line that it is, or else whose remarks it has taken over.
 * @property {boolean} [stored]
 * @typedef {Map<string, Decision>} Decisions In the order of the file, by what each decides.
 * @typedef {Map<string, Decision | undefined>} Changes
 */

/** @type {Record<string, string>} */
const REMOVALS = { untag: "tag", include: "exclude", restore: "relabel" };

/** @type {(row: number, action: string, value?: string) => string} */
export const slotOf = (row, action, value) =>
  action === "tag" ? `${row} tag ${value}` : `${row} ${action === "exclude" ? action : "label"}`;

/** @type {(a?: Decision, b?: Decision) => boolean} */
export const same = (a, b) => a?.action === b?.action && a?.value === b?.value;

/** The words that `session.undo` has for a step. */
export const stepText = (/** @type {EditStep} */ { action, rows }) =>
  action === "undo" ? action : `${action} ${counted(rowsFromWire(rows).length, "row")}`;

/** Those of the steps that are neither an undo nor undone by one among them. */
export function standing(/** @type {EditStep[]} */ steps) {
  const undone = new Set(steps.map((step) => step.of));
  return steps.filter(({ id, action }) => action !== "undo" && !undone.has(id));
}

/**
 * @param {StoredEdits} stored
 * @returns {Decisions}
 */
export function storedDecisions({ rows, actions, values }) {
  return new Map(
    actions.map((action, line) => {
      const [row, value] = [rows[line], values[line]];
      return [row < 0 ? `line ${line}` : slotOf(row, action, value), { row, action, value, line, stored: true }];
    }),
  );
}

/**
 * @param {Decisions} present
 * @param {EditStep} step
 * @param {(row: number) => string | undefined} originalOf
 * @returns {Changes}
 */
function changesOf(present, { action, rows, value = "", replace }, originalOf) {
  /** @type {Changes} */
  const changes = new Map();
  for (const row of rowsFromWire(rows)) {
    if (replace) changes.set(slotOf(row, "relabel"), undefined).set(slotOf(row, "exclude"), undefined);
    const slot = slotOf(row, REMOVALS[action] ?? action, value);
    const was = changes.has(slot) ? undefined : present.get(slot);
    if (action in REMOVALS) changes.set(slot, undefined);
    else if (action === "relabel" && value === originalOf(row))
      changes.set(slot, was?.action === "keep" ? was : undefined);
    else if (action !== "keep" || !was) changes.set(slot, { row, action, value, line: present.get(slot)?.line });
  }
  return changes;
}

/**
 * The decisions after these steps. An undo leaves alone what a later step has changed.
 * @param {Decisions} start
 * @param {EditStep[]} steps
 * @param {(row: number) => string | undefined} originalOf A row's class before any edit.
 */
export function replay(start, steps, originalOf) {
  const decisions = steps.length ? new Map(start) : start;
  /** @type {Map<string | undefined, [slot: string, before?: Decision, after?: Decision][]>} */
  const made = new Map();
  for (const step of steps) {
    /** @type {Changes} */
    const changes = step.action === "undo" ? new Map() : changesOf(decisions, step, originalOf);
    for (const [slot, before, after] of made.get(step.of) ?? []) {
      if (same(decisions.get(slot), after)) changes.set(slot, before);
    }
    const needed = [...changes].filter(([slot, after]) => !same(decisions.get(slot), after));
    made.set(
      step.id,
      needed.map(([slot, after]) => [slot, decisions.get(slot), after]),
    );
    for (const [slot, after] of needed) {
      if (after) decisions.set(slot, after);
      else decisions.delete(slot);
    }
  }
  return decisions;
}
