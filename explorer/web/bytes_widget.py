"""Bytes that reach the browser as widget state, and so outlive a page reload and need no answer from a busy kernel."""

import threading

import ipywidgets

from explorer.web.bundle import plotly_gzip


class BytesWidget(ipywidgets.Image):
    """Never displayed: `fetchBytes` in static/bytes_widget.js fetches its `value` by `model_id`.

    An Image is the stock widget whose bytes survive saved widget state.
    """

    def __init__(self, value: bytes) -> None:
        super().__init__(value=value)

    def close(self) -> None:
        if self.comm is not None:
            self.layout.close()
        super().close()


_lock = threading.Lock()
_plotly: BytesWidget | None = None


def plotly_widget_id() -> str:
    """The model id of the one widget of plotly.js that all widgets of this kernel share."""
    global _plotly
    with _lock:
        if _plotly is None or _plotly.comm is None:
            _plotly = BytesWidget(plotly_gzip())
        return _plotly.model_id
