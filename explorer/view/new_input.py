"""The drawing, picture or sentence that the user has put into a live view, and what the model made of it."""

import base64
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from PIL import Image, ImageOps

from explorer.data.new_inputs import Drawing, InputResults, Text, open_picture
from explorer.projection import Space
from explorer.view.request import Request

MARKER = "marker"
_AHEAD = 2


@dataclass(frozen=True)
class NewInput:
    """`sent` is the `NewInput` of static/types.d.ts."""

    sent: Mapping[str, Any]
    results: dict[tuple[str | None, str | None], InputResults] = field(default_factory=dict)
    """By checkpoint and pooling, so that a change of layer or method runs no model."""

    def read(self) -> Drawing | Text | Image.Image:
        if "strokes" in self.sent:
            return Drawing(self.sent["strokes"])
        if "text" in self.sent:
            return Text(self.sent["text"])
        picture = open_picture(base64.b64decode(self.sent["file"]), self.sent["name"])
        if not self.sent.get("inverted"):
            return picture
        *colors, alpha = ImageOps.exif_transpose(picture).convert("RGBA").split()
        return Image.merge("RGBA", [*map(ImageOps.invert, colors), alpha])


class Markers:
    """A view's latest new input, and the requests that place it."""

    def __init__(self) -> None:
        self.input: NewInput | None = None
        self.subsets: dict[tuple[str, str], Space] = {}
        """The latest few layers of rows that are projected on their own."""

    def added(
        self,
        sent: Mapping[str, Any] | None,
        panes: Sequence[Request],
        done: Callable[[Request], bool],
        needed: list[Request],
        idle: list[Request],
    ) -> tuple[list[Request], list[Request]]:
        """Take note of what the browser has `sent`. Returns `needed` and `idle`, with markers after their layouts."""
        if not sent:
            self.input = None
            return needed, idle
        if self.input is None or self.input.sent["number"] != sent["number"]:
            self.input = NewInput(sent)

        def marked(requests: list[Request], layouts: Sequence[Request]) -> list[Request]:
            markers = {layout: [replace(layout, kind=MARKER, number=sent["number"])] for layout in layouts}
            return [each for request in requests for each in (request, *markers.get(request, ()))]

        shown = panes if all(map(done, panes)) else [request for request in needed if request.kind == "layout"]
        like = [each for each in idle if each.kind == "layout" and each.method == panes[0].method and each not in panes]
        return marked(needed, shown), marked(idle, list(dict.fromkeys(like))[:_AHEAD])
