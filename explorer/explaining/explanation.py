"""A heat map with what it lies on, and how it shows itself in a notebook."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from html import escape

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from explorer.explaining import drawing


@dataclass(frozen=True, eq=False)
class Explanation:
    """What `Session.explain` returns. As a cell's last line it shows itself."""

    values: NDArray[np.float32] = field(repr=False)
    """(height, width) for a picture, or one value for each token or feature. Above 0 speaks for the target."""
    method: str
    """Such as "Integrated gradients"."""
    target: str
    """What is explained, in words."""
    rows: tuple[int, ...] = ()
    """The row, or the rows that this is the mean of."""
    picture: Image.Image | None = field(default=None, repr=False)
    """The model's input, at the size of `values`."""
    tokens: tuple[str, ...] | None = field(default=None, repr=False)
    """The text of each token, with its spaces. For several rows, their different words."""
    note: str = ""
    """What must be known to read the map rightly."""
    rest: "Explanation | None" = field(default=None, repr=False)
    """For several rows, the same mean over a sample of all the others."""

    @property
    def strengths(self) -> NDArray[np.float32]:
        """`values` as they are drawn: from -1 to 1, on one scale with `rest`, and over a picture smoothed."""
        return drawing.scaled([part.values for part in self._parts])[0]

    def overlay(self) -> Image.Image | None:
        """The map over the picture: orange for the target, and blue against it. None where there is no picture."""
        return drawing.overlay(self.picture, self.strengths) if self.picture else None

    @property
    def _parts(self) -> list["Explanation"]:
        return [self] if self.rest is None else [self, self.rest]

    def _repr_html_(self) -> str:
        figures = [
            f'<figure style="margin:0 16px 4px 0">{_drawn(part, strengths)}'
            f"<figcaption>{_rows_text(part.rows, others=part is not self)}</figcaption></figure>"
            for part, strengths in zip(self._parts, drawing.scaled([each.values for each in self._parts]), strict=True)
        ]
        key = f"{drawing.shaded('for', 1)} {drawing.shaded('against', -1) if (self.values < 0).any() else ''}"
        return (
            f"<div><p><b>{escape(self.method)}</b> for {escape(self.target)} &nbsp; {key}</p>"
            f'<div style="display:flex;flex-wrap:wrap">{"".join(figures)}</div><p>{escape(self.note)}</p></div>'
        )


def _drawn(explanation: Explanation, strengths: NDArray[np.float32]) -> str:
    if picture := explanation.picture:
        return drawing.image_tag(picture) + drawing.image_tag(drawing.overlay(picture, strengths))
    words = (drawing.shaded(*piece) for piece in drawing.pieces(explanation.values, strengths, explanation.tokens))
    return f'<div style="white-space:pre-wrap;max-width:40em;line-height:1.7">{"".join(words)}</div>'


def _rows_text(rows: Sequence[int], *, others: bool) -> str:
    if len(rows) == 1:
        return f"Row {rows[0]}"
    return f"Mean of {len(rows):,} {'other ' if others else ''}rows"
