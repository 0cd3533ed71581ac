// The names of results, as state.py forms them.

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
 * The result of this kind that goes with a layout. The registry says which of the layout's fields it depends on.
 * @param {Catalog} catalog
 * @param {string} kind
 * @param {Address & Record<string, any>} layout
 * @returns {Address}
 */
export function addressOf({ kinds }, kind, layout) {
  return { kind, ...Object.fromEntries(kinds[kind].map((field) => [field, layout[field]])) };
}

/**
 * As `addressOf`, but the suspects may be those of the whole run.
 * @type {(host: Host, kind: string, layout: Address) => Address}
 */
export const rankingAddress = ({ catalog, state }, kind, layout) =>
  addressOf(
    catalog,
    kind === "suspects" && state.whole_run && catalog.applies.run_suspects ? "run_suspects" : kind,
    layout,
  );

/**
 * @param {State} state
 * @param {Address} layout
 * @returns {Address}
 */
export function neighborsAddress({ settings, method }, { checkpoint, layer, pool }) {
  const metric = (settings[method].metric ?? settings.tsne.metric) === "cosine" ? "cosine" : "euclidean";
  return { kind: "neighbors", checkpoint, layer, pool, metric };
}

/**
 * The number of the unit or the channel that a color names, or null.
 * @param {Catalog} catalog
 * @param {string} color
 */
export function unitOf({ metadata }, color) {
  return /^(unit|channel):\d+$/.test(color) && !metadata.includes(color) ? Number(color.split(":")[1]) : null;
}
