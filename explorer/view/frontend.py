"""The widget that runs the view's JavaScript."""

from typing import Any

import anywidget
import traitlets

from explorer.view.assets import script, stylesheet


class Frontend(anywidget.AnyWidget):
    """Runs static/live.js. It holds no state, since anywidget drops all updates to a widget that was slow to load."""

    links = traitlets.Dict().tag(sync=True)

    def __init__(self, links: dict[str, Any]) -> None:
        self._esm, self._css = script("live.js"), stylesheet()
        super().__init__(links=links, _dom_classes=["xv-screen"])


def close_all(widgets: list[Any]) -> None:
    for widget in widgets:
        for part in (widget, getattr(widget, "layout", None), getattr(widget, "style", None)):
            if part is not None:
                part.close()
