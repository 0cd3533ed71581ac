// Reads the data that results/monitor_report.py sends.

/**
 * @typedef {object} Run
 * @property {string} title
 * @property {number} iterations
 * @property {[name: string, batches: number, seconds: number][]} phases
 * @property {[layer: string, flag: string, first: number, last: number, times: number, detail: string][]} flags
 * @property {Record<string, number>} totals
 * @property {[layer: string, tensor: string][]} rows
 * @property {string[]} columns
 * @property {[row: number, column: string][]} estimated
 * @property {number[]} steps
 * @property {Float64Array} losses
 * @property {Float32Array} values By row, column and step.
 */

/** @typedef {{ layer: string, tensor: string, statistic: string }} Pick */

/**
 * @param {Run} run
 * @param {0 | 1} part 0 for the layers, 1 for the tensors.
 */
export function names(run, part) {
  return [...new Set(run.rows.map((row) => row[part]))];
}

/**
 * One statistic of one row over the steps, with null for a gap.
 * @param {Run} run
 * @param {number} row
 * @param {string} statistic
 */
export function series(run, row, statistic) {
  const start = (row * run.columns.length + run.columns.indexOf(statistic)) * run.steps.length;
  return finite(run.values.subarray(start, start + run.steps.length));
}

/** @param {ArrayLike<number>} values */
export function finite(values) {
  return Array.from(values, (value) => (Number.isFinite(value) ? value : null));
}

/**
 * The numbers of the rows whose layer (0) or tensor (1) is `name`.
 * @param {Run} run
 * @param {0 | 1} part
 * @param {string} name
 */
export function rowsWith(run, part, name) {
  return run.rows.flatMap((row, index) => (row[part] === name ? [index] : []));
}

/**
 * The least and the greatest value, and the least above zero.
 * @param {(number | null)[]} values
 */
export function extent(values) {
  let [low, high, leastPositive] = [Infinity, -Infinity, Infinity];
  for (const value of values) {
    if (value === null) continue;
    low = Math.min(low, value);
    high = Math.max(high, value);
    if (value > 0) leastPositive = Math.min(leastPositive, value);
  }
  return { low, high, leastPositive };
}
