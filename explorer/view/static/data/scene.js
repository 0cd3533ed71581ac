// Works out what to show from the state and the results at hand.
//
// Whatever is shown with a picture (colors, predictions, neighbors) is looked up by that picture's own address, so an
// old picture that stays on screen never shows a new one's values.

import { memo } from "../../../web/static/memo.js";
import { editedData, editedPredictions, editsReader } from "../edits/edited_table.js";
import { addressOf, keyOf, layoutAddress, neighborsAddress, unitOf } from "./addresses.js";
import { applyFilter } from "./filter.js";
import { otherModel, secondCheckpoint } from "./models.js";
import { pointColors, scaleOf } from "./paint.js";
import { maskOf } from "./rows.js";

const ABSENT = "This file does not hold that.";
const LEFT_OUT = 65535;

/**
 * The requested layout, or else another of the same rows.
 * @param {Host} host
 * @param {State} state
 * @param {string} layer
 * @param {string} method
 * @returns {Picture | null}
 */
function pictureOf({ results, live, catalog }, state, layer, method) {
  const methods = [method, ...(live ? ["pca"] : Object.keys(catalog.methods))];
  for (const each of live ? [state] : [state, { ...state, subset: null }]) {
    for (const address of methods.map((name) => layoutAddress(each, layer, name))) {
      const layout = results.get(address);
      if (layout) return { address, layout };
    }
  }
  return null;
}

/**
 * Whether two layouts differ at most in their method's settings. Then one is a better stand-in for the other than PCA.
 * @param {Address} a
 * @param {Address} b
 */
function differInSettings(a, b) {
  return keyOf({ ...a, options: undefined }) === keyOf({ ...b, options: undefined });
}

/**
 * The result that a color's values come in, or null for a column of the table.
 * @param {Catalog} catalog
 * @param {string} color
 * @param {Address} layout
 * @returns {Address | null}
 */
function colorAddress(catalog, color, layout) {
  const number = unitOf(catalog, color);
  const kind = number === null ? color : color.split(":")[0];
  if (catalog.metadata.includes(color) || !Object.hasOwn(catalog.kinds, kind)) return null;
  return { ...addressOf(catalog, kind, layout), number };
}

/**
 * @param {any} result
 * @returns {Column | null}
 */
function computedColumn(result) {
  if (!result) return null;
  const { values, divisor } = result;
  const decoded = divisor ? Float32Array.from(values, (step) => (step > divisor ? NaN : step / divisor)) : values;
  return { kind: "numbers", ...result, values: decoded };
}

/**
 * @param {any} samples
 * @param {any} predictions
 * @returns {Table}
 */
function tableOf(samples, predictions) {
  /** @type {[string, Column][]} */
  const data = samples?.columns ?? [];
  return new Map([...data.filter(([name]) => name === "label"), ...(predictions?.columns ?? []), ...data]);
}

/**
 * @param {any} result
 * @param {number} row
 * @returns {number[] | null}
 */
function neighborsOf(result, row) {
  if (!result) return null;
  const start = result.rows.length === result.each ? 0 : row * result.each;
  return [...result.rows.subarray(start, start + result.each)].filter((other) => other !== row);
}

/** @type {(predictions: { columns: [string, Open][] } | null) => Categories | null} */
const correctOf = (predictions) => predictions?.columns.find(([name]) => name === "correct")?.[1] ?? null;

/**
 * The rows in play: those that pass the filter and, after Project alone, are in the picture.
 * @param {{ passing: Uint8Array | null, count: number }} filter
 * @param {GridLayout | null} alone The layout on screen, if it is of some rows only.
 */
export function scopeOf(filter, alone) {
  if (!alone) return filter;
  const passing = new Uint8Array(alone.grid.length / alone.dimensions);
  let count = 0;
  for (let row = 0; row < passing.length; row++) {
    passing[row] = alone.grid[row] === LEFT_OUT ? 0 : (filter.passing?.[row] ?? 1);
    count += passing[row];
  }
  return { passing, count };
}

/**
 * @template {State["selection"] | null} Rows
 * @param {Rows} rows
 * @param {Scene["passing"]} passing
 */
const within = (rows, passing) => (rows && passing ? Array.from(rows).filter((row) => passing[row]) : rows);

/** @type {(passing: Scene["passing"], excluded: Scene["excluded"]) => Scene["counted"]} */
const countedOf = (passing, excluded) =>
  excluded ? excluded.map((out, row) => Number(!out && passing?.[row] !== 0)) : passing;

/** @type {(rows: number, selection: State["selection"], focus: number | null, near: number[] | null) => Scene["highlighted"]} */
const highlightedOf = (rows, selection, focus, near) =>
  selection.length || focus !== null ? maskOf(rows, selection, focus === null ? [] : [focus], near ?? []) : null;

/**
 * @param {Host} host
 * @returns {(theme: Theme) => Scene}
 */
export function sceneMaker(host) {
  const { catalog, results } = host;
  const [table, scale, filtered, neighbors] = [memo(tableOf), memo(scaleOf), memo(applyFilter), memo(neighborsOf)];
  const withColor = memo((/** @type {Table} */ own, /** @type {string} */ name, /** @type {Column | null} */ column) =>
    column && !own.has(name) ? new Map([...own, [name, column]]) : own,
  );
  const [scope, highlighted] = [memo(scopeOf), memo(highlightedOf)];
  const [selected, nearInScope] = [memo(within), memo(within)];
  const [readEdits, data, counted] = [editsReader(host), memo(editedData), memo(countedOf)];
  const otherNeighbors = memo(neighborsOf);
  // The last is for another checkpoint's predictions.
  const slots = [0, 1, 2].map(() => ({
    predictions: memo(editedPredictions),
    last: /** @type {Picture | null} */ (null),
    finished: /** @type {Picture | null} */ (null),
    table: memo(tableOf),
    column: memo(computedColumn),
    paint: memo(pointColors),
  }));

  return (theme) => {
    const { state } = host;
    const edits = readEdits();
    const samples = data(results.get({ kind: "samples" }), edits);
    const excluded = edits?.excluded ?? samples?.excluded ?? null;
    /** @type {(pane: number, address: Address) => any} */
    const predictionsAt = (pane, { checkpoint }) => {
      const [own, losses] = ["predictions", "losses"].map((kind) => results.get({ kind, checkpoint }));
      return slots[pane].predictions(own, samples, edits, losses);
    };
    if (!state.compare) slots[1].last = null;

    const asked = [[state.layer, state.method], ...(state.compare ? [state.compare] : [])];
    const drafts = asked.map(([layer, method], i) => {
      const [slot, at] = [slots[i], i ? { ...state, checkpoint: secondCheckpoint(state) } : state];
      const requested = layoutAddress(at, layer, method);
      const newSettings =
        !results.get(requested) && slot.finished && differInSettings(slot.finished.address, requested);
      const found = newSettings ? slot.finished : pictureOf(host, at, layer, method);
      if (found && !found.layout.forming) slot.finished = found;
      slot.last = found ?? slot.last;
      const address = slot.last?.address ?? requested;
      const own = slot.table(samples, predictionsAt(i, address)).get(state.color);
      const source = own ? null : colorAddress(catalog, state.color, address);
      const column = own ?? slot.column(source && results.get(source));
      const finished = results.get(requested)?.forming === false;
      const failure = results.failure(requested) ?? (host.live || found ? null : ABSENT);
      const unknown = !column && state.color !== "none";
      const colorFailure = unknown && source ? (results.failure(source) ?? (host.live ? null : ABSENT)) : null;
      const settled = finished || failure !== null || !host.live;
      return {
        requested,
        picture: slot.last,
        current: found !== null,
        settled,
        failure,
        column,
        unknown,
        colorFailure,
        clusters:
          (state.color === "none" || source?.kind === "cluster") && !address.subset
            ? results.get(addressOf(catalog, "cluster_names", address))
            : null,
      };
    });

    const shared = scale(...drafts.map(({ column }) => column));
    const mistakes = state.color === "correct" && !catalog.metadata.includes("correct");
    const grayed = state.color === "excluded" ? null : excluded;
    const panes = drafts.map((draft, i) => ({
      ...draft,
      paint: slots[i].paint(catalog, draft.column, shared, draft.unknown, mistakes, grayed),
    }));
    const address = panes[0].picture?.address ?? panes[0].requested;
    const predictions = predictionsAt(0, address);
    const own = table(samples, predictions);
    const columns = withColor(own, state.color, panes[0].column);
    const filter = filtered(samples ? state.filter : "", columns, catalog.rows, samples?.items ?? null);
    const { passing, count } = scope(filter, address.subset ? (panes[0].picture?.layout ?? null) : null);
    /** @type {(layout: Address, read: typeof neighborsOf) => number[] | null} */
    const nearestIn = (layout, read) => {
      const graph = neighborsAddress(state, layout);
      return state.focus === null
        ? null
        : read(results.get(graph) ?? results.get({ ...graph, number: state.focus }), state.focus);
    };
    const nearest = nearestIn(address, neighbors);
    const near = nearInScope(nearest, passing);

    /** @returns {OtherSide | null} */
    function otherSide() {
      const second = panes[1]?.picture;
      const picture = second && (second.address.checkpoint ?? null) !== (address.checkpoint ?? null) ? second : null;
      const checkpoint = picture?.address.checkpoint ?? otherModel(catalog, address.checkpoint);
      if (!checkpoint) return null;
      const theirs = predictionsAt(2, { kind: "predictions", checkpoint });
      const neighbors = picture && nearestIn(picture.address, otherNeighbors);
      return { checkpoint, table: slots[2].table(samples, theirs), correct: correctOf(theirs), picture, neighbors };
    }

    return {
      catalog,
      state,
      other: otherSide(),
      panes,
      table: own,
      items: samples?.items ?? null,
      places: samples?.places ?? null,
      correct: correctOf(predictions),
      columns,
      scale: shared,
      colorPending: drafts.some((draft) => draft.unknown && !draft.colorFailure && !draft.failure),
      colorFailure: drafts.find((draft) => draft.colorFailure)?.colorFailure ?? null,
      passing,
      passingCount: count,
      edits,
      excluded,
      grayed,
      counted: counted(passing, excluded),
      filtered: filter.passing !== null,
      filterProblem: filter.problem,
      selected: selected(state.selection, passing),
      neighbors: near,
      neighborsOutside: (nearest?.length ?? 0) - (near?.length ?? 0),
      highlighted: highlighted(catalog.rows, state.selection, state.focus, near),
      theme,
    };
  };
}
