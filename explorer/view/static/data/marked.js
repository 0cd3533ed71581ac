// The new input's result for a picture. See kinds/marker.py.

/**
 * @typedef {object} Marked
 * @property {number[] | null} anchors Rows whose places, times `weights`, sum to the input's. Null if it has none.
 * @property {number[]} weights
 * @property {number[]} neighbors
 * @property {number} distance
 * @property {boolean} far
 * @property {string | null} prediction
 * @property {number | null} confidence
 * @property {Uint8Array} picture A PNG of what the model was given, or empty.
 * @property {string[]} notes
 */

/**
 * Null without a new input, and for a layout that is still forming.
 * @param {Host} host
 * @param {Picture | null} picture
 * @returns {Address | null}
 */
export function markerAddress({ live, state }, picture) {
  if (!live || !state.new_input || !picture || picture.layout.forming) return null;
  return { ...picture.address, kind: "marker", number: state.new_input.number };
}

/**
 * @param {Host} host
 * @param {Picture | null} picture
 * @returns {Marked | null}
 */
export function markedIn(host, picture) {
  const address = markerAddress(host, picture);
  return address && host.results.get(address);
}
