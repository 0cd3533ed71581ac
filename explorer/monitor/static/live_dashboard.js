// The dashboard as a live widget.

import { fetchPlotly } from "../../web/static/bytes_widget.js";
import { unpack } from "../../web/static/packing.js";
import { mount } from "./dashboard.js";

export default {
  /** @param {{ model: import("../../web/static/bytes_widget.js").Model, el: HTMLElement }} context */
  async render({ model, el }) {
    const stop = new AbortController();
    const show = mount(el, await fetchPlotly(model, model.get("_plotly")), stop.signal);
    const update = () => {
      /** @type {DataView} */
      const view = model.get("_data");
      show(unpack(new Uint8Array(view.buffer, view.byteOffset, view.byteLength)));
    };
    model.on("change:_data", update);
    update();
    return () => {
      model.off("change:_data", update);
      stop.abort();
    };
  },
};
