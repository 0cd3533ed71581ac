"""What the scores' tables share: the columns that describe a row, and a note on what the figures leave out."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from explorer.base.wording import some
from explorer.data.samples import Samples
from explorer.projection.rows import RowNumbers


class NotedFrame(pd.DataFrame):  # type: ignore[misc,unused-ignore]
    """A DataFrame that shows `attrs["note"]` when it is displayed."""

    @property
    def _constructor(self) -> "type[NotedFrame]":
        return NotedFrame

    def __repr__(self) -> str:
        return f"{super().__repr__()}\n\n{self.attrs.get('note', '')}".rstrip()

    def _repr_html_(self) -> str | None:
        table, note = super()._repr_html_(), self.attrs.get("note")
        return f"{table}<p>{escape(note)}</p>" if table and note else table


def noted(frame: pd.DataFrame, notes: Iterable[str | None], **attrs: object) -> pd.DataFrame:
    """The table with `attrs`, and with those of the notes that say something as `attrs["note"]`."""
    note = " ".join(filter(None, notes))
    if note:
        frame = NotedFrame(frame)
    frame.attrs.update(attrs, note=note)
    return frame


def about(layers: Sequence[str], which: Iterable[object], remark: str) -> str | None:
    """One remark for all the layers that it is true of."""
    chosen = [repr(layer) for layer, true in zip(layers, which, strict=True) if true]
    return f"In {some(chosen)}, {remark}" if chosen else None


def sample_note(drawn: int, total: int) -> str | None:
    return f"Computed on a seeded sample of {drawn:,} of the {total:,} rows." if drawn < total else None


def rows_note(rows: RowNumbers, remark: str) -> str | None:
    """A remark that names the first few of the rows that it is true of."""
    return f"{remark}: {'row' if len(rows) == 1 else 'rows'} {some(rows)}." if len(rows) else None


def unusable_remark(samples: Samples) -> str:
    return f"rows with NaN or infinity{'' if samples.tokens is None else ', or of huge norm,'} are left out."


def excluded_note(samples: Samples) -> str | None:
    return rows_note(np.flatnonzero(samples.excluded), "Excluded, and so left out")


def described(samples: Samples, rows: RowNumbers, *columns: str, **scores: Any) -> pd.DataFrame:
    """By row: the `scores`, those of the `columns` that the sample table has, and the item that each row stands for."""
    known_by = samples.items
    own = [name for name in (*columns, *known_by, "path") if name in known_by or samples.has(name)]
    return samples.table[own].iloc[rows].rename_axis("row").assign(**scores)[[*scores, *own]]


def described_pairs(samples: Samples, rows: RowNumbers, partners: RowNumbers, **scores: Any) -> pd.DataFrame:
    """The `scores`, and the label and item of each row and, as `other_...`, of its partner."""
    others = {f"other_{name}": column.array for name, column in described(samples, partners, "label").items()}
    return items_last(described(samples, rows, "label", **scores).assign(**others))


def ranked(frame: pd.DataFrame) -> pd.DataFrame:
    return items_last(frame).sort_values("score", ascending=False, kind="stable")


def items_last(frame: pd.DataFrame) -> pd.DataFrame:
    """The scores stay in view, since a path can be long."""
    last = [name for name in ("split", "item", "other_split", "other_item", "path", "other_path") if name in frame]
    return frame[[*frame.columns.drop(last), *last]]
