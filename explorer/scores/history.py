"""What a row's neighbors vote in each layer at each checkpoint, and how that table shows itself."""

from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from explorer.data.samples import Samples
from explorer.projection.rows import row_blocks
from explorer.scores import votes
from explorer.scores.spaces import OpenLayer
from explorer.scores.votes import Codes

_AGREES, _DIFFERS = "rgba(40,160,90,.25)", "rgba(255,86,20,.35)"


def vote_for(layer: OpenLayer, samples: Samples, row: int) -> int:
    """One entry of `depth.votes_in`, without the search for every other row's neighbors."""
    points, classes, excluded = layer.points, votes.voter_classes(samples), samples.excluded
    with np.errstate(invalid="ignore", over="ignore"):
        offsets = (points[span] - points[row] for span in row_blocks(*points.shape))
        gaps = np.concatenate([np.einsum("ij,ij->i", block, block) for block in offsets])
    others = np.flatnonzero(np.isfinite(gaps) & ~excluded & (np.arange(len(gaps)) != row))
    nearest = others[np.argsort(gaps[others], kind="stable")[: votes.voter_count(classes[(classes >= 0) & ~excluded])]]
    return int(votes.vote(nearest[None].astype(np.int32), classes)[0]) if len(nearest) else -1


class History(pd.DataFrame):  # type: ignore[misc,unused-ignore]
    """Displayed, it has class names, the model's prediction as a last line, and a color for agreeing with the label."""

    def _named(self) -> pd.DataFrame:
        lines = pd.concat([pd.DataFrame(self), pd.DataFrame([self.attrs["prediction"]], ["prediction"])])
        return lines.astype(object).map(lambda value: self.attrs["names"].get(value, "–"))

    def __repr__(self) -> str:
        return f"{self._named()!r}\n\n{self.attrs['note']}"

    def _repr_html_(self) -> str:
        named = self._named()
        wanted = self.attrs["names"].get(self.attrs["label"], named.iloc[-1, -1])
        lines = [f"<tr><th></th>{''.join(f'<th>{escape(str(name))}</th>' for name in named)}</tr>"]
        for layer, names in named.iterrows():
            cells = (
                f'<td style="background:{_AGREES if n == wanted else _DIFFERS}">{escape(str(n))}</td>' for n in names
            )
            lines.append(f"<tr><th>{escape(str(layer))}</th>{''.join(cells)}</tr>")
        return f"<table>{''.join(lines)}</table><p>{escape(self.attrs['note'])}</p>"


def table(found: Mapping[str, Codes], layers: Sequence[str], samples: Samples, row: int, note: str | None) -> History:
    """`found` has, for each checkpoint, the layers' votes and then the prediction."""

    def value(code: int) -> Any:
        return samples.class_values[code] if code >= 0 else None

    frame = History({name: [value(code) for code in codes[:-1]] for name, codes in found.items()}, list(layers))
    frame.index.name, frame.columns.name = "layer", "checkpoint"
    label = -1 if samples.label_codes is None else int(samples.label_codes[row])
    met = {label, *np.concatenate(list(found.values())).tolist()} - {-1}
    labelled = f", which is labelled {samples.class_names[label]}" if label >= 0 else ""
    frame.attrs.update(
        prediction={name: value(codes[-1]) for name, codes in found.items()},
        label=value(label),
        names={value(code): samples.class_names[code] for code in met},
        note=f"The votes of the neighbors of row {row}{labelled}. {note or ''}".strip(),
    )
    return frame
