// The filter box's language: `label:3,5 confidence<0.9 -split:train "some words"`. Every term must hold.

/**
 * @typedef {{ text: string, not: boolean, column: string | null, operator: string, values: string[] }} Term
 * @typedef {(row: number) => boolean} Test
 */

const QUOTED = String.raw`"(?:[^"\\]|\\.)*"?`;
const TERM = new RegExp(
  String.raw`(-(?=[^\s\d]))?(?:(${QUOTED}|[^\s":=<>!]+)\s*(<=|>=|!=|==|[:=<>])\s*)?((?:${QUOTED}|[^\s"])*)`,
  "g",
);
const VALUE = new RegExp(`(?:${QUOTED}|[^,"])+`, "g");

/** @param {string} text */
function unquoted(text) {
  return text.startsWith('"') ? text.replace(/^"|\\(.)|"$/g, "$1") : text;
}

/** @param {string} text */
function quoted(text) {
  return /^\w[\w.+-]*$|^-\d[\d.e+-]*$/.test(text) ? text : `"${text.replace(/["\\]/g, "\\$&")}"`;
}

/**
 * @param {string} filter
 * @returns {Term[]}
 */
function termsOf(filter) {
  return [...filter.matchAll(TERM)]
    .filter(([text]) => text)
    .map(([text, not, column, operator, rest]) => ({
      text,
      not: Boolean(not) !== (operator === "!="),
      column: column === undefined ? null : unquoted(column),
      operator: operator === "!=" || operator === "==" ? "=" : operator,
      values: (column === undefined ? [rest] : (rest.match(VALUE) ?? [])).map(unquoted),
    }));
}

/**
 * The values that the filter's `column=...` or `column:...` term lists.
 * @param {string} filter
 * @param {string} column
 */
export function filterValues(filter, column) {
  return termsOf(filter).find((term) => listsFor(term, column))?.values ?? [];
}

/**
 * @param {Term} term
 * @param {string} column
 */
function listsFor(term, column) {
  return term.column === column && !term.not && ":=".includes(term.operator);
}

/**
 * The filter with that term listing these values instead.
 * @param {string} filter
 * @param {string} column
 * @param {string[]} values
 */
export function withValues(filter, column, values) {
  const others = termsOf(filter).filter((term) => !listsFor(term, column));
  const own = values.length ? [`${quoted(column)}:${values.map(quoted).join(",")}`] : [];
  return [...others.map((term) => term.text), ...own].join(" ");
}

/**
 * @param {string} text
 * @param {Pick<Numbers, "dates"> & { values?: unknown }} column
 */
export function boundOf(text, column) {
  const zoned = /T[\d:.]+$/.test(text) ? `${text}Z` : text;
  const value = column.dates ? Date.parse(zoned) : Number(text || NaN);
  if (Number.isNaN(value)) throw new SyntaxError(`“${text}” is not a ${column.dates ? "date" : "number"}.`);
  // 0.1 as typed is not the 0.1 that a float32 holds.
  return column.values instanceof Float32Array ? Math.fround(value) : value;
}

/**
 * @param {Term} term
 * @param {Parameters<typeof boundOf>[1]} column
 * @returns {(value: number) => boolean}
 */
function numberTest({ operator, values }, column) {
  const tests = values.map((text) => {
    if (text === "missing") return Number.isNaN;
    const [low, high] = text.split("..").map((end) => (end || !text.includes("..") ? boundOf(end, column) : null));
    /** @type {(value: number) => boolean} */
    const test = (value) => {
      if (high !== undefined) return value >= (low ?? -Infinity) && value <= (high ?? Infinity);
      const gap = value - /** @type {number} */ (low);
      return (
        (gap < 0 && operator[0] === "<") || (gap > 0 && operator[0] === ">") || (gap === 0 && /[:=]/.test(operator))
      );
    };
    return test;
  });
  return (value) => tests.some((test) => test(value));
}

/**
 * @param {Categories} column
 * @param {(name: string) => boolean} matches Asked of a category's name, its original label and its members.
 */
function codesWhere({ names, originals, members }, matches) {
  return names.map(
    (name, code) =>
      matches(name) || (originals ? matches(originals[code]) : false) || Boolean(members?.[code].some(matches)),
  );
}

/**
 * The categories that have this name or, if there are none and `partly`, that have it in their name.
 * @param {Categories} column
 * @param {string} text
 * @param {boolean} partly
 */
function codesNamed(column, text, partly) {
  const exact = column.names.map((name, code) => name === text || Boolean(column.members?.[code].includes(text)));
  if (exact.includes(true)) return exact;
  const lower = text.toLowerCase();
  const alike = codesWhere(column, (name) => name.toLowerCase() === lower);
  // `label:1` must not find 10 and 21.
  if (alike.includes(true) || !partly || /^-?\d+$/.test(text)) return alike;
  return codesWhere(column, (name) => name.toLowerCase().includes(lower));
}

/**
 * @param {Term} term
 * @param {Categories} column
 * @returns {Test}
 */
function categoryTest(term, column) {
  const ranged = /[<>]/.test(term.operator) || term.values.some((text) => /^[-\d.]*\.\.[-\d.]*$/.test(text));
  const inRange = ranged ? numberTest(term, {}) : null;
  const lists = inRange
    ? [(column.originals ?? column.names).map((name) => inRange(Number(name || NaN)))]
    : term.values.map((text) => codesNamed(column, text, term.operator === ":"));
  const kept = column.names.map((_, code) => lists.some((list) => list[code]));
  const missing = term.values.includes("missing");
  return (row) => kept[column.codes[row]] ?? missing;
}

/**
 * Bare words are a class, or else text to find anywhere.
 * @param {string} text
 * @param {Table} table
 * @returns {Test}
 */
function wordTest(text, table) {
  const label = table.get("label");
  const named = label?.kind === "categories" ? codesNamed(label, text, false) : [];
  if (label?.kind === "categories" && named.includes(true)) return (row) => named[label.codes[row]] ?? false;
  const lower = text.toLowerCase();
  const found = [...table].flatMap(([name, column]) => {
    if (column.kind !== "categories") return [];
    const holds = name === "correct" ? lower === "right" || lower === "wrong" : true;
    return holds
      ? [{ codes: column.codes, kept: codesWhere(column, (each) => each.toLowerCase().includes(lower)) }]
      : [];
  });
  return (row) => found.some(({ codes, kept }) => kept[codes[row]]);
}

/**
 * @param {Term} term
 * @param {Table} table
 * @returns {Test}
 */
function testOf(term, table) {
  if (term.column === null) return wordTest(term.values[0], table);
  const column = table.get(term.column);
  if (!column && term.column !== "row") {
    throw new SyntaxError(`There is no column “${term.column}”. Use ${["row", ...table.keys()].join(", ")}.`);
  }
  if (column?.kind === "categories") return categoryTest(term, column);
  const test = numberTest(term, column ?? {});
  return column ? (row) => test(column.values[row]) : test;
}

/**
 * Which rows pass, or null if all do for want of a term. A term that makes no sense is left out, and `problem` says so.
 * @param {string} filter
 * @param {Table} table
 * @param {number} rows
 */
export function applyFilter(filter, table, rows) {
  /** @type {Uint8Array | null} */
  let passing = null;
  let problem = "";
  for (const term of termsOf(filter).filter(({ values }) => values.length)) {
    try {
      const test = testOf(term, table);
      passing ??= new Uint8Array(rows).fill(1);
      for (let row = 0; row < rows; row++) if (passing[row] && test(row) === term.not) passing[row] = 0;
    } catch (error) {
      if (!(error instanceof SyntaxError)) throw error;
      problem = `The filter ignores ${term.text}. ${error.message}`;
    }
  }
  return { passing, problem, count: passing ? passing.reduce((sum, passes) => sum + passes, 0) : rows };
}
