// An exported page keeps in its address what differs from how it opens, so that a finding can be sent as a link.

const WORDS = /** @type {const} */ ([
  "layer",
  "method",
  "color",
  "checkpoint",
  "compare_checkpoint",
  "filter",
  "panel",
]);
const PAUSE_MS = 150;

/** Rows in their order, with each run of them as `first-last`. */
function rowsText(/** @type {State["selection"]} */ rows) {
  /** @type {[number, number][]} */
  const runs = [];
  for (const row of rows) {
    const run = runs.at(-1);
    if (run && run[1] === row - 1) run[1] = row;
    else runs.push([row, row]);
  }
  return runs.map(([first, last]) => (first === last ? first : `${first}-${last}`)).join(",");
}

/**
 * @param {string} text
 * @param {number} count
 */
function rowsIn(text, count) {
  const rows = new Set(/** @type {number[]} */ ([]));
  for (const [, first, last = first] of text.matchAll(/(\d+)(?:-(\d+))?/g)) {
    for (let row = Number(first); row <= Math.min(Number(last), count - 1); row++) rows.add(row);
  }
  return [...rows];
}

/**
 * @param {State} state
 * @returns {Record<string, string>}
 */
function fieldsOf(state) {
  const camera = Object.entries(state.camera).map(([name, value]) => `${name}:${Number(value.toPrecision(5))}`);
  return {
    ...Object.fromEntries(WORDS.map((field) => [field, state[field] ?? ""])),
    compare: state.compare ? `${state.compare[1]}:${state.compare[0]}` : "",
    selection: rowsText(state.selection),
    focus: String(state.focus ?? ""),
    camera: camera.join(","),
    subset: state.subset?.name ?? "",
    whole_run: state.whole_run ? "1" : "",
  };
}

/**
 * The state that the address asks for. Whatever the file does not hold stays as it opens.
 * @param {Host} host
 * @param {State} opening
 * @returns {State}
 */
function stateInAddress({ catalog, layers }, opening) {
  const asked = { ...fieldsOf(opening), ...Object.fromEntries(new URLSearchParams(location.hash.slice(1))) };
  const [names, methods] = [layers.map(({ name }) => name), Object.keys(catalog.methods)];
  const [otherMethod, otherLayer] = asked.compare.split(/:(.*)/s);
  const camera = asked.camera.split(",").flatMap((part) => {
    const [name, value] = [part.split(":")[0], Number(part.split(":")[1])];
    return /^(x|y|zoom|yaw|pitch)$/.test(name) && Number.isFinite(value) && (name !== "zoom" || value > 0)
      ? [[name, value]]
      : [];
  });
  return {
    ...opening,
    layer: names.includes(asked.layer) ? asked.layer : opening.layer,
    method: methods.includes(asked.method) ? asked.method : opening.method,
    color: catalog.colors.includes(asked.color) ? asked.color : opening.color,
    checkpoint: catalog.checkpoints.includes(asked.checkpoint) ? asked.checkpoint : opening.checkpoint,
    compare_checkpoint: catalog.checkpoints.includes(asked.compare_checkpoint) ? asked.compare_checkpoint : null,
    filter: asked.filter,
    panel: /^\w*$/.test(asked.panel) ? asked.panel : opening.panel,
    compare: names.includes(otherLayer) && methods.includes(otherMethod) ? [otherLayer, otherMethod] : null,
    selection: rowsIn(asked.selection, catalog.rows),
    focus: rowsIn(asked.focus, catalog.rows)[0] ?? null,
    camera: Object.fromEntries(camera),
    subset: asked.subset ? opening.subset : null,
    whole_run: Boolean(asked.whole_run),
  };
}

/**
 * Apply the address to the host's state, now and whenever it changes. Call the result after each change of state.
 * @param {Host} host
 */
export function linkToAddress(host) {
  const opening = host.state;
  const usual = fieldsOf(opening);
  let followed = location.hash;
  const follow = () => {
    followed = location.hash;
    host.set(stateInAddress(host, opening));
  };
  if (location.hash.length > 1) host.state = stateInAddress(host, opening);
  window.addEventListener("hashchange", follow);
  let timer = 0;
  const write = () => {
    const changed = Object.entries(fieldsOf(host.state)).filter(([field, text]) => text !== usual[field]);
    // A page inside a notebook's viewer has no address of its own.
    if (location.protocol === "about:" || location.protocol === "blob:") return;
    if (location.hash !== followed) return; // A new address, whose event is still to come.
    history.replaceState(null, "", `#${String(new URLSearchParams(changed)).replace(/%2C|%3A/g, decodeURIComponent)}`);
    followed = location.hash;
  };
  return () => {
    clearTimeout(timer);
    timer = setTimeout(write, PAUSE_MS);
  };
}
