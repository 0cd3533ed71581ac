// From a column to each row's color.

const SAMPLED = 20_000;
const CLIPPED_SHARE = 0.005;
const RARE_DISTANCE = 0.35;

/** @param {ArrayLike<number>} rgb */
export function packed(rgb, start = 0) {
  return rgb[start] | (rgb[start + 1] << 8) | (rgb[start + 2] << 16);
}

/** @param {number} color As `packed` gives it. */
export function cssOf(color) {
  return `rgb(${color & 255} ${(color >> 8) & 255} ${(color >> 16) & 255})`;
}

/**
 * @param {Catalog["palette"]} palette
 * @param {Categories} column
 * @param {number} code
 */
export function categoryColor(palette, { colors }, code) {
  return code < 0 ? packed(palette.missing) : packed(colors, 3 * code);
}

/**
 * @param {Rgb[]} ramp
 * @param {number} share From 0 to 1.
 */
export function rampColor(ramp, share) {
  const place = share * (ramp.length - 1);
  const step = Math.min(Math.floor(place), ramp.length - 2);
  return packed(ramp[step].map((low, i) => Math.round(low + (ramp[step + 1][i] - low) * (place - step))));
}

/** The style of an element that shows the ramp from left to right. */
export const rampStyle = (/** @type {Rgb[]} */ ramp) =>
  `background: linear-gradient(to right, ${ramp.map((rgb) => `rgb(${rgb})`)})`;

/**
 * Where a value lies on the scale, from 0 to 1.
 * @param {Scale} scale
 * @param {number} value
 */
export function shareOf({ low, high }, value) {
  return high > low ? Math.min(1, Math.max(0, (value - low) / (high - low))) : 0.5;
}

/** @param {ArrayLike<number>} values */
function sampleOf(values) {
  const step = Math.max(1, values.length / SAMPLED);
  const sample = Float64Array.from({ length: values.length / step }, (_, i) => values[Math.floor(i * step)]);
  return sample.filter(Number.isFinite).sort();
}

/**
 * One scale for all panes. A few extreme values do not get to squeeze the rest into one color.
 * @param {(Column | null)[]} columns
 * @returns {Scale | null}
 */
export function scaleOf(...columns) {
  let [low, high, least, most] = [Infinity, -Infinity, Infinity, -Infinity];
  for (const column of columns) {
    if (column?.kind !== "numbers") continue;
    const { range } = column;
    if (range) return { low: range[0], least: range[0], high: range[1], most: range[1] };
    for (const value of column.values) {
      if (value < least && value > -Infinity) least = value;
      if (value > most && value < Infinity) most = value;
    }
    const sample = sampleOf(column.values);
    const cut = Math.floor(sample.length * CLIPPED_SHARE);
    low = Math.min(low, sample[cut] ?? low);
    high = Math.max(high, sample[sample.length - 1 - cut] ?? high);
  }
  if (least > most) return null;
  const span = high - low;
  // An end that clipping would hardly move is left where it is.
  const near = (/** @type {number} */ gap) => !(span > 0) || gap < span / 4;
  return { low: near(low - least) ? least : low, high: near(most - high) ? most : high, least, most };
}

/**
 * @param {Catalog} catalog
 * @param {Column | null} column
 * @param {Scale | null} scale
 * @param {boolean} unknown Whether the chosen color's values are not there.
 * @param {boolean} secondIsRare
 * @param {Uint8Array | null} excluded These rows are gray.
 * @returns {PointColors}
 */
export function pointColors({ rows, palette }, column, scale, unknown, secondIsRare, excluded) {
  const colors = new Uint32Array(rows).fill(packed(column || unknown ? palette.missing : palette.plain));
  let rare = null;
  if (column?.kind === "categories") {
    const { codes, background, edit } = column;
    for (let row = 0; row < rows; row++) colors[row] = categoryColor(palette, column, codes[row]);
    if (background != null) rare = Uint8Array.from(codes, (code) => Number(code >= 0 && code !== background));
    else if (secondIsRare || edit === "flag") rare = Uint8Array.from(codes, (code) => Number(code === 1));
  } else if (column && scale) {
    const steps = Uint32Array.from({ length: 256 }, (_, step) => rampColor(palette.ramp, step / 255));
    const sample = sampleOf(column.values);
    const usual = shareOf(scale, sample[sample.length >> 1] ?? scale.low);
    rare = new Uint8Array(rows);
    for (let row = 0; row < rows; row++) {
      if (Number.isNaN(column.values[row])) continue;
      const share = shareOf(scale, column.values[row]);
      colors[row] = steps[Math.round(share * 255)];
      rare[row] = Number(Math.abs(share - usual) > RARE_DISTANCE);
    }
  }
  const gray = packed(palette.missing);
  return { colors: excluded ? colors.map((color, row) => (excluded[row] ? gray : color)) : colors, rare };
}

/**
 * How many of these rows, or of all, each category has, by its code plus 1. The missing ones come first.
 * @param {Categories} column
 * @param {Iterable<number> | null} rows
 */
export function countsByCode({ names, codes }, rows) {
  const counts = new Uint32Array(names.length + 1);
  if (rows) for (const row of rows) counts[codes[row] + 1]++;
  else for (const code of codes) counts[code + 1]++;
  return counts;
}

/**
 * The categories that have rows, with the missing ones last, under -1.
 * @type {(column: Categories, rows: Iterable<number> | null) => { code: number, name: string, rows: number }[]}
 */
export function tally(column, rows) {
  const counts = countsByCode(column, rows);
  const present = [...column.names.keys(), -1].filter((code) => counts[code + 1]);
  return present.map((code) => ({ code, name: column.names[code] ?? "missing", rows: counts[code + 1] }));
}
