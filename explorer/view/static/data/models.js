// A comparison has two models. Each checkpoint is of one, and a pane's layer must be of its checkpoint's.

/** @type {(catalog: Catalog, checkpoint?: string | null) => number} */
export const sideOf = ({ pair }, checkpoint) => pair?.sides[checkpoint ?? ""] ?? 0;

/** @type {(state: State) => string | null} */
export const secondCheckpoint = (state) => state.compare_checkpoint ?? state.checkpoint;

/**
 * @param {Pick<Host, "catalog" | "layers" | "state">} host
 * @param {string | null} [checkpoint] By default, the first pane's.
 */
export function layersAt({ catalog, layers, state }, checkpoint = state.checkpoint) {
  return catalog.pair ? layers.filter(({ side }) => side === sideOf(catalog, checkpoint)) : layers;
}

/**
 * What stands for a layer of one checkpoint at another.
 * @param {Host} host
 * @param {string} name
 * @param {string | null} from
 * @param {string | null} to
 */
export function counterpart(host, name, from, to) {
  if (sideOf(host.catalog, from) === sideOf(host.catalog, to)) return name;
  const [wanted, theirs] = [layersAt(host, from).find((layer) => layer.name === name)?.counterpart, layersAt(host, to)];
  return (theirs.find((layer) => layer.name === wanted) ?? theirs.findLast(({ main }) => main) ?? theirs[0]).name;
}

/**
 * The compared checkpoint of the model that the first pane does not show. Null without a comparison.
 * @type {(catalog: Catalog, checkpoint?: string | null) => string | null}
 */
export const otherModel = (catalog, checkpoint) => catalog.pair?.checkpoints[1 - sideOf(catalog, checkpoint)] ?? null;

/**
 * The changes, with those that keep the panes' layers right. Two checkpoints that show one layer go on doing so.
 * @param {Host} host
 * @param {Partial<State>} changes
 * @returns {Partial<State>}
 */
export function withLayers(host, changes) {
  const [was, now] = [host.state, { ...host.state, ...changes }];
  const layer = changes.layer ?? counterpart(host, was.layer, was.checkpoint, now.checkpoint);
  const more = layer === now.layer ? changes : { ...changes, layer };
  if (!was.compare || "compare" in changes) return more;
  const [from, to] = [secondCheckpoint(was), secondCheckpoint(now)];
  const apart = was.checkpoint !== from;
  const linked = apart && was.compare[0] === counterpart(host, was.layer, was.checkpoint, from);
  const other = linked ? counterpart(host, layer, now.checkpoint, to) : counterpart(host, was.compare[0], from, to);
  const method = apart && was.compare[1] === was.method ? now.method : was.compare[1];
  return other === was.compare[0] && method === was.compare[1] ? more : { ...more, compare: [other, method] };
}
