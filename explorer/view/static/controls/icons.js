import { h, svg } from "../../../web/static/dom.js";

const PATHS = {
  back: "M10 3.5 5.5 8l4.5 4.5",
  box: "M2.5 5V2.5H5m2 0h2m2 0h2.5V5m0 2v2m0 2v2.5H11m-2 0H7m-2 0H2.5V11m0-2V7",
  camera: "M2 5h2.5l1-2h5l1 2H14v8H2zM8 6.5a2.2 2.2 0 1 0 .01 0",
  close: "m4 4 8 8m0-8-8 8",
  download: "M8 2.5v8m-3.2-3L8 10.7l3.2-3.2M3 13.5h10",
  forward: "M6 3.5 10.5 8 6 12.5",
  funnel: "M2.5 3.5h11L9.5 8.5v4l-3-1.2V8.5z",
  home: "M2.5 6V2.5H6m4 0h3.5V6m0 4v3.5H10m-4 0H2.5V10M8 7.3a.7.7 0 1 0 .01 0",
  info: "M8 1.8a6.2 6.2 0 1 0 .01 0M8 7.5V11m0-6v.1",
  lasso: "M5 9.8C3.2 9.2 2 8 2 6.5 2 4.3 4.7 2.5 8 2.5s6 1.8 6 4-2.7 4-6 4M6 9a1.4 1.4 0 1 0 .01 0M6 12c0 1-.8 2-2 2",
  minus: "M3.5 8h9",
  orbit: "M8 2 13.2 5v6L8 14l-5.2-3V5zM2.8 5 8 8l5.2-3M8 8v6",
  pan: "M8 1.5v13M1.5 8h13M6 3.5l2-2 2 2m-4 9 2 2 2-2M3.5 6l-2 2 2 2m9-4 2 2-2 2",
  pause: "M5.5 3.5v9m5-9v9",
  pencil: "M2.5 13.5l.7-3.2 7.6-7.6 2.5 2.5-7.6 7.6zM9.3 4.2l2.5 2.5",
  play: "M5 3.2v9.6L12.5 8z",
  plus: "M3.5 8h9M8 3.5v9",
  search: "M7 2.5a4.5 4.5 0 1 0 .01 0m3.3 7.8L14 14",
  settings: "M2 4.5h7m3.4 0H14m-12 7h1.6m3.4 0h7M10.7 2.8a1.7 1.7 0 1 0 .01 0M5.3 9.8a1.7 1.7 0 1 0 .01 0",
  split: "M2 3h12v10H2zm6 0v10",
  theme: "M13.3 9.5A5.7 5.7 0 0 1 6.5 2.7a5.7 5.7 0 1 0 6.8 6.8",
  undo: "M5.5 3 2.5 6l3 3m-3-3h7a3.5 3.5 0 0 1 0 7H7",
};

/** @param {keyof typeof PATHS} name */
export function icon(name) {
  const path = svg("path", { d: PATHS[name] });
  return svg("svg", { viewBox: "0 0 16 16", class: "xv-icon", "aria-hidden": "true" }, [path]);
}

/**
 * @param {keyof typeof PATHS} name
 * @param {string} label
 * @param {(event: MouseEvent) => void} onclick
 */
export function iconButton(name, label, onclick) {
  return h("button", { class: "xv-square", "aria-label": label, title: label, onclick }, icon(name));
}

/**
 * @param {string} text
 * @param {{ icon?: keyof typeof PATHS, title?: string, onclick?: () => void }} options
 */
export function textButton(text, { icon: name, ...attributes }) {
  return h("button", { class: "xv-button", ...attributes }, name && icon(name), text);
}
