// The names of parcels, as state.py forms them.

/** @import { Address, State } from "../types.js" */

/**
 * One text for equal addresses, whatever the order of their fields.
 * @param {Address} address
 */
export function keyOf(address) {
  return JSON.stringify(address, (_, value) =>
    value?.constructor === Object
      ? Object.entries(value)
          .filter(([, item]) => item != null)
          .sort(([a], [b]) => (a < b ? -1 : 1))
      : value,
  );
}

/**
 * @param {State} state
 * @param {string} layer
 * @param {string} method
 * @returns {Address}
 */
export function layoutAddress({ checkpoint, settings, subset }, layer, method) {
  const options = { ...settings[method], n_components: settings.n_components };
  return { kind: "layout", checkpoint, layer, pool: settings.pool, method, options, subset: subset?.name };
}

/**
 * Something made from the rows that a layout shows.
 * @param {string} kind
 * @param {Address} layout
 * @returns {Address}
 */
export function ofRows(kind, { checkpoint, layer, pool }) {
  return { kind, checkpoint, layer, pool };
}

/** @param {State} state */
export function metricOf({ settings, method }) {
  return (settings[method].metric ?? settings.tsne.metric) === "cosine" ? "cosine" : "euclidean";
}
