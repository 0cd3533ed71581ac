// The sample table as the edits leave it, with the columns that edits/applying.py gives it in Python.

import { memo } from "../../../web/static/memo.js";
import { replay, slotOf, storedDecisions } from "./decisions.js";

/**
 * @import { Decisions } from "./decisions.js"
 * @typedef {{ columns: [string, Column][] }} Columns A result of kinds/sample_data.py.
 */

/** @type {(result: Columns, name: string) => Open} */
const columnOf = ({ columns }, name) => columns.find(([own]) => own === name)?.[1];

/**
 * Each row's class before any edit, as the file holds it.
 * @type {(stored: StoredEdits, samples: Columns) => (row: number) => string | undefined}
 */
export function originals({ classValues }, samples) {
  const codes = columnOf(samples, "label")?.codes;
  return (row) => classValues[codes?.[row]];
}

/**
 * How many rows have another label or exclusion in one than in the other.
 * @param {Decisions} one
 * @param {Decisions} other
 */
function rowsThatDiffer(one, other) {
  const effect = (/** @type {Decisions} */ decisions, /** @type {number} */ row) => {
    const label = decisions.get(slotOf(row, "relabel"));
    return `${decisions.has(slotOf(row, "exclude"))} ${label?.action === "relabel" ? label.value : ""}`;
  };
  const rows = new Set(one === other ? [] : [...one.values(), ...other.values()].map(({ row }) => row));
  return [...rows].filter((row) => effect(one, row) !== effect(other, row)).length;
}

/**
 * @param {number} count
 * @param {StoredEdits} stored
 * @param {Decisions} start
 * @param {Decisions} decisions
 * @returns {RowEdits}
 */
function byRow(count, stored, start, decisions) {
  const codes = new Map(stored.classValues.map((value, code) => [value, code]));
  const unscored = rowsThatDiffer(start, decisions);
  /** @type {RowEdits} */
  const edits = { stored, decisions, labels: null, reviewed: null, excluded: null, tags: new Map(), unscored };
  for (const { row, action, value } of decisions.values()) {
    if (row < 0) continue;
    const flag = action === "exclude" ? "excluded" : "reviewed";
    const mask = (action === "tag" ? edits.tags.get(value) : edits[flag]) ?? new Uint8Array(count);
    mask[row] = 1;
    if (action === "tag") edits.tags.set(value, mask);
    else edits[flag] = mask;
    if (action !== "relabel") continue;
    edits.labels ??= new Int32Array(count).fill(-1);
    edits.labels[row] = codes.get(value) ?? -1;
  }
  return { ...edits, tags: new Map([...edits.tags].sort(([a], [b]) => (a < b ? -1 : 1))) };
}

/** @type {WeakMap<Host, () => RowEdits | null>} */
const readers = new WeakMap();

/**
 * Gives the stored edits with the steps since, or null while the rows are not there or if they cannot be edited.
 * @param {Host} host
 */
export function editsReader(host) {
  const start = memo(storedDecisions);
  /** @type {(stored: StoredEdits, samples: Columns, steps: EditStep[]) => RowEdits} */
  const after = memo((stored, samples, steps) =>
    byRow(host.catalog.rows, stored, start(stored), replay(start(stored), steps, originals(stored, samples))),
  );
  const read = () => {
    const [stored, samples] = ["edits", "samples"].map((kind) => host.results.get({ kind }));
    return stored?.rows && samples ? after(stored, samples, host.edits.steps()) : null;
  };
  return readers.get(host) ?? (readers.set(host, read) && read);
}

/**
 * @param {RowEdits} edits
 * @param {Int32Array | undefined} original Each row's class before any edit.
 * @returns {[string, Categories][]}
 */
function addedColumns({ stored, labels, reviewed, excluded, tags }, original) {
  /** @type {[string, Uint8Array | null][]} */
  const flags = Object.entries({ reviewed, excluded });
  for (const [name, mask] of tags) flags.push([`tag_${name}`, mask]);
  /** @type {[string, Categories][]} */
  const columns = [];
  if (labels)
    columns.push(["original_label", { ...stored.classes, codes: original ?? labels.map(() => -1), edit: "label" }]);
  for (const [name, mask] of flags) {
    const flag = { names: ["False", "True"], colors: stored.outcomeColors };
    if (mask) columns.push([name, { kind: "categories", ...flag, codes: Int32Array.from(mask), edit: "flag" }]);
  }
  return columns;
}

/**
 * @template {Columns | null} Samples
 * @param {Samples} samples
 * @param {RowEdits | null} edits
 * @returns {Samples}
 */
export function editedData(samples, edits) {
  if (!samples || !edits?.decisions.size) return samples;
  const original = columnOf(samples, "label")?.codes;
  const added = addedColumns(edits, original);
  const taken = new Set([...samples.columns, ...added].map(([name]) => name));
  const free = (/** @type {string} */ name) => {
    while (taken.has(name)) name = `metadata_${name}`;
    return name;
  };
  const own = samples.columns.map(([name, column]) => [
    added.some(([ours]) => ours === name) ? free(name) : name,
    column,
  ]);
  if (!edits.labels) return { ...samples, columns: [...own, ...added] };
  const codes = edits.labels.map((code, row) => (code < 0 ? (original?.[row] ?? -1) : code));
  const label = ["label", { ...edits.stored.classes, codes }];
  return { ...samples, columns: [label, ...own.filter(([name]) => name !== "label"), ...added] };
}

/**
 * A relabelled row has no loss until Python has sent it, unless its label is now the prediction.
 * @param {Columns | null} predictions
 * @param {Columns | null} samples As edited.
 * @param {RowEdits | null} edits
 * @param {{ rows?: Int32Array, codes: Int32Array, losses: Float32Array } | null} sent See kinds/edited_rows.py.
 */
export function editedPredictions(predictions, samples, edits, sent) {
  if (!predictions || !samples || !edits?.labels || !columnOf(predictions, "prediction")?.codes) return predictions;
  const { labels, stored } = edits;
  const said = columnOf(predictions, "prediction").codes;
  const [confidence, before] = ["confidence", "loss"].map((name) => columnOf(predictions, name)?.values);
  const codes = columnOf(samples, "label").codes.map((/** @type {number} */ is, /** @type {number} */ row) =>
    is < 0 || said[row] < 0 ? -1 : Number(is !== said[row]),
  );
  const values = Float32Array.from(labels, (code, row) => {
    if (code < 0) return before?.[row] ?? NaN;
    return code === said[row] ? -Math.log(confidence?.[row]) : NaN;
  });
  for (const [i, row] of sent?.rows?.entries() ?? []) if (sent?.codes[i] === labels[row]) values[row] = sent.losses[i];
  const correct = { kind: "categories", names: ["right", "wrong"], colors: stored.outcomeColors, codes };
  const columns = new Map(predictions.columns).set("loss", { kind: "numbers", values });
  return { columns: [...columns.set("correct", /** @type {Categories} */ (correct))] };
}

/**
 * For an exported page, whose edits add colors and may take away the one on screen. Call the result after each change.
 * @param {Host} host
 */
export function colorOffer(host) {
  const { colors, metadata } = host.catalog;
  const readEdits = editsReader(host);
  const added = (/** @type {string} */ name) => /^(original_label$|reviewed$|excluded$|tag_)/.test(name);
  const usual = colors.filter((name) => !added(name) || metadata.includes(name));
  const offer = memo((/** @type {RowEdits | null} */ edits) => {
    const names = edits ? addedColumns(edits, undefined).map(([name]) => name) : [];
    const first = edits?.labels ? ["label"] : [];
    colors.splice(0, Infinity, ...new Set([...first, ...usual.slice(0, -1), ...names, ...usual.slice(-1)]));
  });
  return () => {
    offer(readEdits());
    if (added(host.state.color) && !colors.includes(host.state.color)) host.set({ color: colors[0] });
  };
}
