/**
 * A test of whether a point lies inside a closed outline, quick enough to ask of a million points.
 * @param {[number, number][]} corners
 * @returns {(x: number, y: number) => boolean}
 */
export function insideTest(corners) {
  const top = Math.floor(Math.min(...corners.map(([, y]) => y)));
  /** @type {number[][]} For each line of pixels, the corners whose edge to the next corner reaches it. */
  const edges = [];
  corners.forEach(([, y], i) => {
    const next = corners[(i + 1) % corners.length][1];
    for (let line = Math.floor(Math.min(y, next)); line <= Math.max(y, next); line++) {
      edges[line - top] ??= [];
      edges[line - top].push(i);
    }
  });
  return (x, y) => {
    const near = edges[Math.floor(y) - top];
    let winding = 0;
    for (let k = 0; near && k < near.length; k++) {
      const from = corners[near[k]];
      const to = corners[(near[k] + 1) % corners.length];
      if (from[1] <= y === to[1] <= y) continue;
      // Counting turns, and not crossings, keeps what a lasso circles twice.
      if (x < from[0] + ((y - from[1]) * (to[0] - from[0])) / (to[1] - from[1])) winding += to[1] > from[1] ? 1 : -1;
    }
    return winding !== 0;
  };
}
