// What sets some rows apart from others. scores/traits.py does the same, and one test holds the two equal.

import { numberText, percent } from "../format.js";
import { countsByCode } from "./paint.js";

/**
 * @typedef {{ property: string, value: string, effect: number, phrase: string, figures: string }} Trait
 * @typedef {{ columns: [string, Column][], adjectives: Record<string, [string, string]> }} Properties
 */

const LEAST_EFFECT = 0.25;
const [LEAST_Z, LEAST_Z_OF_A_WORD] = [3.5, 4];
const [MOST_VALUES, MOST_WORDS] = [3, 6];
const MOST_TEXTS = 3000;

/** @type {(these: number, rest: number) => number} */
const cohensH = (these, rest) => 2 * (Math.asin(Math.sqrt(these)) - Math.asin(Math.sqrt(rest)));

/** @type {(effect: number, ours: number, theirs: number, leastZ?: number) => boolean} */
const isClear = (effect, ours, theirs, leastZ = LEAST_Z) =>
  Math.abs(effect) >= Math.max(LEAST_EFFECT, leastZ * Math.sqrt(1 / ours + 1 / theirs));

/** @type {(these: number, rest: number) => string} */
const shares = (these, rest) => `${percent(these)}, against ${percent(rest)}`;

const sizeOf = (/** @type {Trait} */ { effect }) => Math.round(Math.abs(effect) * 1e4);

/** @type {(text: Categories, rows: Uint32Array) => Map<string, number>} How many of the rows hold each word. */
function wordCounts({ names, codes }, rows) {
  const wordsOf = (/** @type {number} */ row) => new Set(names[codes[row]]?.toLowerCase().match(/[\p{L}\p{N}_]+/gu));
  const counts = new Map();
  for (const row of rows) for (const word of wordsOf(row)) counts.set(word, (counts.get(word) ?? 0) + 1);
  return counts;
}

/** @type {(correct: Categories, sides: Uint32Array[]) => Trait[]} */
function errors(correct, sides) {
  const [ours, theirs] = sides
    .map((rows) => countsByCode(correct, rows))
    .map(([, right, wrong]) => [wrong, right + wrong]);
  const [these, rest] = [ours[0] / ours[1], theirs[0] / theirs[1]];
  const effect = cohensH(these, rest);
  const value = effect > 0 ? "often wrong" : "seldom wrong";
  if (!isClear(effect, ours[1], theirs[1])) return [];
  return [{ property: "error rate", value, effect, phrase: "wrong", figures: shares(these, rest) }];
}

/** @type {(text: Categories, sides: Uint32Array[]) => Trait[]} */
function words(text, sides) {
  const [ours, theirs] = sides.map((rows) => rows.filter((_, i) => i % Math.ceil(rows.length / MOST_TEXTS) === 0));
  const others = wordCounts(text, theirs);
  const found = [...wordCounts(text, ours)].flatMap(([value, count]) => {
    const [these, rest] = [count / ours.length, (others.get(value) ?? 0) / theirs.length];
    const effect = cohensH(these, rest);
    if (count < 2 || these < 2 * rest || !isClear(effect, ours.length, theirs.length, LEAST_Z_OF_A_WORD)) return [];
    return { property: "word", value, effect, phrase: `“${value}”`, figures: shares(these, rest) };
  });
  return found.sort((a, b) => sizeOf(b) - sizeOf(a) || (a.value < b.value ? -1 : 1)).slice(0, MOST_WORDS);
}

/** @type {(property: string, column: Categories, sides: Uint32Array[], bare: boolean) => Trait[]} */
function values(property, column, [rows, others], bare) {
  const [ours, theirs] = [rows, others].map((each) => countsByCode(column, each));
  const present = Array.from(ours.keys()).filter((at) => ours[at]);
  const compared = present.map((at) => {
    const [these, rest] = [ours[at] / rows.length, theirs[at] / others.length];
    return { at, these, rest, effect: cohensH(these, rest) };
  });
  const largest = compared.sort((a, b) => b.effect - a.effect).slice(0, MOST_VALUES);
  return largest.flatMap(({ at, these, rest, effect }) => {
    if (ours[at] < 2 || effect <= 0 || !isClear(effect, rows.length, others.length)) return [];
    const value = at ? column.names[at - 1] : "missing";
    const phrase = bare && at && !/^\d+$/.test(value) ? value : `${property} ${value}`;
    return { property, value, effect, phrase, figures: shares(these, rest) };
  });
}

/** @type {(values: ArrayLike<number>, rows: Uint32Array) => { count: number, mean: number, squares: number }} */
function moments(values, rows) {
  let [count, mean, squares] = [0, 0, 0];
  for (const row of rows) {
    if (!Number.isFinite(values[row])) continue;
    const step = values[row] - mean;
    mean += step / ++count;
    squares += step * (values[row] - mean);
  }
  return { count, mean, squares };
}

/** @type {(property: string, column: Numbers, sides: Uint32Array[], adjectives?: string[]) => Trait[]} */
function mean(property, column, sides, adjectives) {
  const [ours, theirs] = sides.map((rows) => moments(column.values, rows));
  if (ours.count < 2 || theirs.count < 2) return [];
  const gap = ours.mean - theirs.mean;
  const spread = Math.sqrt((ours.squares + theirs.squares) / (ours.count + theirs.count - 2));
  const effect = gap / Math.max(spread, Math.abs(gap) / 10, column.dates ? 0 : 1e-6 * Math.abs(theirs.mean), 1e-300);
  if (!isClear(effect, ours.count, theirs.count)) return [];
  const value = (adjectives ?? (column.dates ? ["early", "late"] : ["low", "high"]))[Number(effect > 0)];
  const [these, rest] = [ours, theirs].map((each) =>
    column.dates ? numberText(column, each.mean).slice(0, 10) : String(Number(each.mean.toPrecision(3))),
  );
  const phrase = adjectives ? value : `${value} ${property}`;
  return [{ property, value, effect, phrase, figures: `${these}, against ${rest}` }];
}

/**
 * The differences that are too large to be chance, the largest first.
 * @param {Scene} scene
 * @param {Properties | null} properties
 * @param {Uint32Array[]} sides These rows and the others, both sorted.
 */
export function traitsOf({ catalog: { metadata, splits }, table, correct }, properties, sides) {
  if (!sides.every((rows) => rows.length)) return [];
  const classes = ["label", "prediction"].find((name) => table.has(name));
  const regression = table.get("label")?.kind === "numbers";
  const own = [...table].filter(([name, column]) => {
    if (column.kind === "categories" && (column.members || column.edit)) return name.startsWith("tag_");
    return (
      name === classes ||
      (name === "split" && splits.length) ||
      (name === "loss" && regression) ||
      metadata.includes(name)
    );
  });
  const text = table.get("text");
  const found = [
    ...(correct ? errors(correct, sides) : []),
    ...(text?.kind === "categories" ? words(text, sides) : []),
  ];
  for (const [name, column] of [...own, ...(properties?.columns ?? [])]) {
    const plain = !table.has(name);
    if (column.kind === "numbers")
      found.push(...mean(name, column, sides, plain ? properties?.adjectives[name] : undefined));
    else found.push(...values(name, column, sides, plain || name === classes || name === "split"));
  }
  return found.sort((a, b) => sizeOf(b) - sizeOf(a));
}
