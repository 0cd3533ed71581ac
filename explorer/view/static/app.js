// Puts the view together. The live widget and the exported file differ only in their `Host`.

import { div } from "../../web/static/dom.js";
import { watchTheme } from "../../web/static/theme.js";
import { listenToKeys } from "./controls/keys.js";
import { toolbar } from "./controls/toolbar.js";
import { Asks } from "./data/asks.js";
import { withLayers } from "./data/models.js";
import { sceneMaker } from "./data/scene.js";
import { Thumbnails } from "./data/thumbnails.js";
import { status } from "./panels/status.js";
import { strip } from "./panels/strip.js";
import { sideTabs } from "./panels/tabs.js";
import { hoverCard } from "./plot/card.js";
import { legend } from "./plot/legend.js";
import { plotArea } from "./plot/plot_area.js";

/**
 * @param {HTMLElement} root
 * @param {boolean} dark
 * @returns {Theme}
 */
function applyTheme(root, dark) {
  root.dataset.theme = dark ? "dark" : "light";
  const style = getComputedStyle(root);
  const [page, ink, soft, font] = ["page", "ink", "soft", "font"].map((name) => {
    return style.getPropertyValue(`--xv-${name}`).trim();
  });
  return { dark, page, ink, soft, font };
}

/**
 * @param {object} place
 * @param {HTMLElement} place.root On the page already, with the pickers in it.
 * @param {HTMLElement} place.into Where the rest goes: the root, or a child that CSS flattens into it.
 * @param {Host} place.host
 * @param {AbortSignal} place.signal
 * @param {Pick<Part, "update">[]} place.pickers
 */
export function mount({ root, into, host, signal, pickers }) {
  const { set } = host;
  host.set = (changes) => set(withLayers(host, changes));
  const makeScene = sceneMaker(host);
  let theme = applyTheme(root, false);
  let scene = makeScene(theme);
  let due = false;
  let hoveredAt = 0;

  /** @type {Context} */
  const context = {
    host,
    root,
    signal,
    thumbnails: new Thumbnails(host),
    asks: new Asks(host),
    scene: () => scene,
    hover(row, x = 0, y = 0, pane = 0) {
      hoveredAt = root.getBoundingClientRect().top;
      panes.ring(row);
      if (row < 0) card.hide();
      else card.show(scene, row, x, y, pane);
    },
  };
  const line = status(context);
  const [controls, panes, card] = [toolbar(context, line.showMessage), plotArea(context), hoverCard(context)];
  const [key, panels, profile] = [legend(context), sideTabs(context), strip(context)];
  const body = div("xv-body", div("xv-picture", panes.element, key.element), panels.element);
  into.append(...controls.elements, body, profile.element, line.element, card.element);
  Object.assign(root.dataset, { explorer: "", state: "loading" });
  listenToKeys(context, controls, panes.viewport);
  root.addEventListener("pointerenter", () => context.thumbnails.preload(), { signal });
  const hideIfMoved = () => root.getBoundingClientRect().top !== hoveredAt && context.hover(-1);
  window.addEventListener("scroll", hideIfMoved, { capture: true, passive: true, signal });
  // A tile that is replaced under the pointer never hears that it left.
  panels.element.addEventListener("pointerover", ({ target }) => {
    if (target instanceof Element && !target.closest(".xv-tile")) context.hover(-1);
  });

  function render() {
    due = false;
    if (signal.aborted) return;
    const focused = root.matches(":focus-within");
    scene = makeScene(theme);
    body.classList.toggle("xv-split", scene.panes.length > 1);
    for (const part of [...pickers, panes, controls, key, panels, profile, line]) part.update(scene);
    context.asks.send();
    // If what had the focus is gone, the next key would be a command to the notebook.
    if (host.live && focused && !root.contains(document.activeElement)) root.focus({ preventScroll: true });
  }
  host.changed = () => {
    if (!due) queueMicrotask(render);
    due = true;
  };
  /** @param {boolean} dark */
  function setTheme(dark) {
    theme = applyTheme(root, dark);
    host.changed();
  }
  watchTheme(setTheme, signal);
  return { context, toggleTheme: () => setTheme(!theme.dark) };
}
