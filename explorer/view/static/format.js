// Numbers and values as the user reads them.

/** @param {number} value */
export function count(value) {
  return value.toLocaleString("en-US");
}

/**
 * @param {number} value
 * @param {string} noun
 * @param {string} [plural]
 */
export function counted(value, noun, plural = `${noun}s`) {
  return `${count(value)} ${value === 1 ? noun : plural}`;
}

/** What ends a list that leaves some out. Empty if it leaves none. */
export const andMore = (/** @type {number} */ rest) => (rest > 0 ? `and ${count(rest)} more` : "");

/**
 * Never rounds to all or none what is not.
 * @param {number} share
 * @param {number} [decimals]
 */
export function percent(share, decimals = 0) {
  const step = 10 ** -decimals;
  if (share > 0 && share * 100 < step / 2) return `<${step.toFixed(decimals)}%`;
  return `${(share < 1 ? Math.min(share * 100, 100 - step) : 100).toFixed(decimals)}%`;
}

/** @param {number} value */
export function short(value) {
  if (!Number.isFinite(value)) return Number.isNaN(value) ? "missing" : value > 0 ? "∞" : "−∞";
  const size = Math.abs(value);
  if (size > Number.MAX_SAFE_INTEGER || (size > 0 && size < 1e-4)) return value.toExponential(1);
  return String(Number(size >= 100 ? value.toFixed(2) : value.toPrecision(size < 1 ? 3 : 4)));
}

/**
 * The fewest digits that read back as the column's value, and every digit of a whole number that may be an id.
 * @param {Numbers} column
 * @param {number} value
 */
export function exact({ values }, value) {
  if (values instanceof Float32Array) {
    const rounded = [6, 7, 8, 9].map((digits) => Number(value.toPrecision(digits)));
    return String(rounded.find((each) => Math.fround(each) === value) ?? value);
  }
  return String(Number.isInteger(value) && Math.abs(value) < 2 ** 64 ? BigInt(value) : value);
}

/**
 * What the reader is told that a color or a column is.
 * @param {Catalog} catalog
 * @param {string} name
 */
export function columnTitle({ metadata }, name) {
  return name === "trust" && !metadata.includes(name) ? "neighbors kept" : name;
}

/**
 * A name of at most `most` characters. It is cut in the middle, since names often differ only at one end.
 * @param {string} name
 * @param {number} most
 */
export function abridged(name, most) {
  const letters = [...name];
  if (letters.length <= most) return name;
  return `${letters.slice(0, most >> 1).join("")}…${letters.slice((most >> 1) + 1 - most).join("")}`;
}

/**
 * @param {Numbers} column
 * @param {number} value
 */
export function numberText(column, value) {
  if (!column.dates || !Number.isFinite(value)) return short(value);
  return new Date(value).toISOString().replace(/(T00:00:00)?\.000Z$|Z$/, "");
}

/**
 * @param {Column} column
 * @param {number} row
 */
export function valueText(column, row) {
  if (column.kind === "categories") return column.names[column.codes[row]] ?? "missing";
  const value = column.values[row];
  return column.levels?.[Math.round(value)] ?? numberText(column, value);
}

/**
 * Which item of the data a row is, to follow its number. Empty if that says no more.
 * @param {Scene} scene
 * @param {number} row
 */
export function itemText({ catalog: { splits }, table, items }, row) {
  const split = splits.length > 0 && table.get("split");
  if (split) return ` · ${valueText(split, row)} item ${items?.[row] ?? row}`;
  return items ? ` · item ${items[row]}` : "";
}

/**
 * What edits have made of a row, as names and values. These stand for the columns that edits add.
 * @param {Scene} scene
 * @param {number} row
 * @returns {[string, string][]}
 */
export function editFacts({ edits, table }, row) {
  if (!edits) return [];
  const original = (edits.labels?.[row] ?? -1) >= 0 && table.get("original_label");
  const facts = {
    "original label": original ? valueText(original, row) : "",
    status: [!original && edits.reviewed?.[row] && "label kept", edits.excluded?.[row] && "excluded"]
      .filter(Boolean)
      .join(", "),
    tags: [...edits.tags].flatMap(([name, mask]) => (mask[row] ? name : [])).join(", "),
  };
  return Object.entries(facts).filter(([, text]) => text);
}

/** @param {string} message */
export function sentence(message) {
  // A message that starts with a parameter or a path keeps its spelling.
  return message.replace(/^[a-z]+(?=[ ,])/, (word) => word[0].toUpperCase() + word.slice(1));
}

/** @param {Layer} layer */
export function layerText(layer) {
  return [layer.shape.join("×"), layer.type].filter(Boolean).join(" · ");
}

/**
 * @param {Catalog} catalog
 * @param {Address} address A layout's.
 */
export function pictureText(catalog, address) {
  const pool = address.pool ? `, pooled by ${address.pool}` : "";
  const checkpoint = catalog.checkpoints.length > 1 ? ` at ${address.checkpoint}` : "";
  const subset = address.subset ? ", selected rows only" : "";
  const what = `${catalog.methods[address.method ?? ""]} of ${address.layer}`;
  return `${catalog.pair ? `${address.checkpoint}: ${what}` : what + checkpoint}${pool}${subset}`;
}

/**
 * @param {string} name
 * @param {string} extension
 */
export function fileName(name, extension) {
  const safe = name.replace(/[^\p{L}\p{N}_.=]+/gu, "-").replace(/^[-.=]+|-+$/g, "");
  return `${safe.slice(0, 80) || "explorer"}.${extension}`;
}
