// The filter box's language: `label:3,5 confidence<0.9 -split:train "some words"`. Every term must hold.
// row_filter.py gives the same rows in Python, and one test holds both to pandas.

import { termsOf, written } from "./filter_terms.js";

/**
 * @import { Term, Value } from "./filter_terms.js"
 * @typedef {(row: number) => boolean} Test
 * @typedef {{ values: ArrayLike<number>, dates?: boolean }} Quantities
 */

const NUMBER = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+|%)?$/i;
const DATE = /^\d{4}(-\d\d(-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?Z?)?)?)?$/;
const OUTCOMES = [/^(right|true|yes|1)$/i, /^(wrong|false|no|0)$/i];

/**
 * @param {Term} term
 * @param {string} column
 */
function listsFor(term, column) {
  return term.column === column && !term.not && ":=".includes(term.operator);
}

/**
 * The values that the filter's `column=...` or `column:...` term lists.
 * @param {string} filter
 * @param {string} column
 */
export function filterValues(filter, column) {
  return (termsOf(filter).find((term) => listsFor(term, column))?.values ?? []).map(({ text }) => text);
}

/**
 * The filter with that term listing these values instead.
 * @param {string} filter
 * @param {string} column
 * @param {string[]} values
 */
export function withValues(filter, column, values) {
  const others = termsOf(filter).filter((term) => !listsFor(term, column));
  const operator = column === "path" ? "=" : ":";
  const own = values.length ? [`${written(column)}${operator}${values.map(written).join(",")}`] : [];
  return [...others.map((term) => term.text), ...own].join(" ");
}

/** Milliseconds since 1970, or NaN. JavaScript would take February 30 for a day in March. */
function timeOf(/** @type {string} */ text) {
  const time = DATE.test(text) ? Date.parse(text.length > 10 ? text.replace(" ", "T").replace(/Z?$/, "Z") : text) : NaN;
  return !Number.isNaN(time) && new Date(time).toISOString().startsWith(text.slice(0, 10)) ? time : NaN;
}

/**
 * @param {string} text
 * @param {Partial<Quantities>} column
 */
export function boundOf(text, column) {
  const value = column.dates ? timeOf(text) : NUMBER.test(text) ? Number(text.replace("%", "e-2")) : NaN;
  if (Number.isNaN(value))
    throw new SyntaxError(`“${text}” is not a ${column.dates ? "date like 2024-10-01" : "number"}.`);
  // 0.1 as typed is not the 0.1 that a float32 holds.
  return column.values instanceof Float32Array ? Math.fround(value) : value;
}

/**
 * The first and the last value that the text stands for. A date is the whole day, month or year.
 * @param {string} text
 * @param {Quantities} column
 */
function spanOf(text, column) {
  const first = boundOf(text, column);
  if (!column.dates || text.length > 10) return [first, first];
  const next = new Date(first);
  const [years, months, days] = [4, 7, 10].map((length) => Number(text.length === length));
  next.setUTCFullYear(next.getUTCFullYear() + years, next.getUTCMonth() + months, next.getUTCDate() + days);
  return [first, next.getTime() - 1];
}

/** @type {(operator: string, value: number, first: number, last: number) => boolean} */
function compare(operator, value, first, last) {
  if (operator[0] === "<") return operator === "<" ? value < first : value <= last;
  if (operator[0] === ">") return operator === ">" ? value > last : value >= first;
  return value >= first && value <= last;
}

/**
 * @param {string} operator
 * @param {string} text
 * @param {Quantities} column
 * @returns {Test}
 */
function quantityTest(operator, text, column) {
  const { values } = column;
  const [low, high] = text.includes("..") && ":=".includes(operator) ? text.split(/\.\.(.*)/s) : [text, text];
  const first = low || !text ? spanOf(low, column)[0] : -Infinity;
  const last = high ? spanOf(high, column)[1] : Infinity;
  return (row) => compare(operator, values[row], first, last);
}

/**
 * The column as numbers or dates, if all its categories can be read so.
 * @param {Column} column
 * @returns {Quantities | null}
 */
function quantitiesOf(column) {
  if (column.kind === "numbers") return column;
  const texts = column.originals ?? column.names;
  const numeric = texts.every((text) => NUMBER.test(text) && Math.abs(Number(text)) < 2 ** 53);
  if (!numeric && !texts.every((text) => text.length >= 10 && !Number.isNaN(timeOf(text)))) return null;
  const byCode = texts.map(numeric ? Number : timeOf);
  return { values: Float64Array.from(column.codes, (code) => byCode[code] ?? NaN), dates: !numeric };
}

/**
 * The rows of the categories that match, or null if none does.
 * @param {Categories} column
 * @param {(name: string) => boolean} matches Asked of a category's name and its members.
 * @param {boolean} [orValue] Whether to ask it of the label behind a class name too.
 * @returns {Test | null}
 */
function categoriesWhere({ names, originals, members, codes }, matches, orValue = false) {
  const kept = names.map(
    (name, code) =>
      matches(name) || members?.[code].some(matches) || (orValue && originals && matches(originals[code])),
  );
  return kept.some(Boolean) ? (row) => Boolean(kept[codes[row]]) : null;
}

/** @type {(column: Categories, text: string) => Test | null} */
const named = (column, text) =>
  categoriesWhere(column, (name) => name === text) ??
  categoriesWhere(column, (name) => name.toLowerCase() === text.toLowerCase(), true);

/** @type {(column: Categories, text: string) => Test | null} */
const containing = (column, text) => categoriesWhere(column, (name) => name.toLowerCase().includes(text.toLowerCase()));

/**
 * @param {Column | undefined} column
 * @returns {column is Categories}
 */
function isOutcome(column) {
  return column?.kind === "categories" && column.names.join() === "right,wrong";
}

/**
 * @param {string} operator
 * @param {Column} one
 * @param {Column} other
 * @returns {Test}
 */
function columnsTest(operator, one, other) {
  if (one.kind === "categories" && other.kind === "categories" && ":=".includes(operator)) {
    // A class of the data's own column may be written as the label's name or as its value.
    const texts = (/** @type {Categories} */ column, /** @type {Categories} */ beside) =>
      column.originals && !beside.originals && quantitiesOf(beside) ? column.originals : column.names;
    const [left, right] = [texts(one, other), texts(other, one)];
    return (row) => one.codes[row] >= 0 && left[one.codes[row]] === right[other.codes[row]];
  }
  const [left, right] = [quantitiesOf(one), quantitiesOf(other)];
  if (!left || !right || !left.dates !== !right.dates) throw new SyntaxError("Those columns cannot be compared.");
  return (row) => compare(operator, left.values[row], right.values[row], right.values[row]);
}

/**
 * @param {Term & { column: string }} term
 * @param {Value} value
 * @param {Column} column
 * @param {Table} table
 * @returns {Test | null} Null keeps no row.
 */
function valueTest({ column: name, operator }, { text, quoted }, column, table) {
  const [equal, other] = [":=".includes(operator), quoted ? undefined : table.get(text)];
  const searched = operator === ":" && (name === "text" || name === "path");
  const quantities = searched ? null : quantitiesOf(column);
  if (column.kind === "categories" && equal && !searched && !quantities?.dates) {
    const test = named(column, text);
    if (test) return test;
  }
  if (!quoted && equal && text === "missing") {
    return column.kind === "numbers" ? (row) => Number.isNaN(column.values[row]) : (row) => column.codes[row] < 0;
  }
  if (other && !searched) return columnsTest(operator, column, other);
  if (!quoted && !searched && /[=<>]|^!/.test(text))
    throw new SyntaxError("Write one of : = != < <= > >= in each term.");
  if (name === "correct" && equal && isOutcome(column)) {
    const code = OUTCOMES.findIndex((words) => words.test(text));
    if (code < 0) throw new SyntaxError("Write correct:right or correct:wrong.");
    return (row) => column.codes[row] === code;
  }
  if (column.kind === "numbers") return quantityTest(operator, text, column);
  const ranged = !equal || (!searched && /^([-\d][-\d.:T]*)?\.\.[-\d.:T]*$/.test(text));
  // `label:1` must not find 10 and 21.
  if (quantities && (ranged || !column.originals || NUMBER.test(text))) return quantityTest(operator, text, quantities);
  if (ranged) throw new SyntaxError(`“${name}” holds neither numbers nor dates.`);
  return operator === ":" ? containing(column, text) : null;
}

/**
 * A bare word is a class, or else `right` or `wrong`, or else text to find anywhere.
 * @param {Value} word
 * @param {Table} table
 * @returns {Test}
 */
function wordTest({ text, quoted }, table) {
  const [label, correct] = [table.get("label"), table.get("correct")];
  const ofClass = label?.kind === "categories" && named(label, text);
  if (ofClass) return ofClass;
  if (!quoted && isOutcome(correct) && /^(right|wrong)$/i.test(text)) return named(correct, text) ?? (() => false);
  if (!quoted && /^(or|not|and|\|+|&+)$/i.test(text)) {
    throw new SyntaxError("All terms must hold. Write label:3,5 for either, - for not, and quotes to find a word.");
  }
  const tests = [...table.values()].flatMap((column) =>
    column.kind === "categories" && !(column === correct && isOutcome(column)) ? (containing(column, text) ?? []) : [],
  );
  return (row) => tests.some((test) => test(row));
}

/**
 * @param {Term} term
 * @param {Table} table
 * @returns {Test}
 */
function testOf(term, table) {
  const { column: name, values } = term;
  const label = table.get("label");
  if (name === null) {
    const negative = term.not && label?.kind === "categories" && named(label, term.text); // A class such as -1.
    const test = negative || wordTest(values[0], table);
    return term.not && !negative ? (row) => !test(row) : test;
  }
  const column = table.get(name);
  if (!column) throw new SyntaxError(`There is no column “${name}”. Use ${[...table.keys()].join(", ")}.`);
  if (values.length > 1 && !":=".includes(term.operator))
    throw new SyntaxError("Compare with one value, without commas.");
  const tests = values.flatMap((value) => valueTest({ ...term, column: name }, value, column, table) ?? []);
  return (row) => tests.some((test) => test(row)) !== term.not;
}

/**
 * Which rows pass, or null if all do for want of a term. A term that makes no sense is left out, and `problem` says so.
 * @param {string} filter
 * @param {Table} columns
 * @param {number} rows
 * @param {Float64Array | null} [items] Each row's item, where that is not its own number.
 */
export function applyFilter(filter, columns, rows, items = null) {
  const terms = termsOf(filter).filter(({ values }) => values.length);
  const numbers = new Float64Array(terms.length && rows).map((_, row) => row);
  /** @type {Table} */
  const table = new Map([["row", { kind: "numbers", values: numbers }], ...columns]);
  table.set("item", { kind: "numbers", values: items ?? numbers });
  /** @type {Uint8Array | null} */
  let passing = null;
  const problems = [];
  for (const term of terms) {
    try {
      const test = testOf(term, table);
      passing ??= new Uint8Array(rows).fill(1);
      for (let row = 0; row < rows; row++) if (passing[row] && !test(row)) passing[row] = 0;
    } catch (error) {
      if (!(error instanceof SyntaxError)) throw error;
      problems.push(`The filter ignores ${term.text}. ${error.message}`);
    }
  }
  return { passing, problem: problems.join(" "), count: passing ? passing.reduce((sum, kept) => sum + kept, 0) : rows };
}
