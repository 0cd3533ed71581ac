// Numbers and values as the user reads them.

/** @param {number} value */
export function count(value) {
  return value.toLocaleString("en-US");
}

/**
 * @param {number} value
 * @param {string} noun
 */
export function counted(value, noun) {
  return `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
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
  if (size >= 1e15 || (size > 0 && size < 1e-4)) return value.toExponential(1);
  return String(
    Number.isInteger(value) || size >= 1e4 ? Math.round(value) : Number(value.toPrecision(size < 1 ? 3 : 4)),
  );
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
  return `${catalog.methods[address.method ?? ""]} of ${address.layer}${checkpoint}${pool}${subset}`;
}

/**
 * @param {string} name
 * @param {string} extension
 */
export function fileName(name, extension) {
  const safe = name.replace(/[^\p{L}\p{N}_.=]+/gu, "-").replace(/^[-.=]+|-+$/g, "");
  return `${safe.slice(0, 80) || "explorer"}.${extension}`;
}
