"""What a line of the edits file says of its row, so that the row can be found again and other data told apart."""

import functools
import os
import re
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from explorer.data.samples import Samples
from explorer.edits import fingerprints
from explorer.edits.classes_and_tags import Classes
from explorer.edits.csv_format import COLUMNS, VERSION

WITNESSES = 24
_ID = re.compile(r"((image|img|sample|item|example|text|doc)_?)?(id|uu?id|guid)|file_?(name|path)?|path", re.IGNORECASE)


class RowKeys:
    """`samples` are unedited. `augmented` says of a split whether its pictures are random, or None if that is unknown.

    Data without splits has one, called "".
    """

    def __init__(
        self,
        samples: Samples,
        thumbnails: Callable[[], NDArray[np.uint8] | None],
        augmented: Callable[[str], bool | None],
    ) -> None:
        self.samples, self._thumbnails, self.augmented = samples, thumbnails, augmented
        self.sizes = dict(samples.split_totals) or {"": samples.total}
        self.splits = list(self.sizes)
        self.items = samples.table["item"].to_numpy()

    def rows_in(self, split: str) -> NDArray[np.intp]:
        return np.flatnonzero(self.samples.split_codes == self.splits.index(split))

    def find(self, split: str, items: Sequence[int]) -> NDArray[np.intp]:
        """The rows of these items, or -1 for those that `limit` or a sampler left out."""
        rows = self.rows_in(split)
        return np.append(rows, -1)[pd.Index(self.items[rows]).get_indexer(pd.Index(items, dtype=np.int64))]

    @functools.cached_property
    def paths(self) -> list[str] | None:
        """Without the folder that they share, which may move."""
        if not self.samples.has("path"):
            return None
        paths = _texts(self.samples.table["path"])
        shared = os.path.commonprefix(list(filter(None, paths)))  # noqa: RUF071  Paths may have either slash.
        start = max(shared.rfind("/"), shared.rfind("\\")) + 1
        return [path[start:] for path in paths]

    @functools.cached_property
    def id_columns(self) -> list[list[str]]:
        """The metadata that may name the items, the likeliest first."""
        table, names = self.samples.table, self.samples.metadata_columns
        sure = [name for name in names if _ID.fullmatch(name)]
        others = [name for name in names if name not in sure and name.lower().endswith(("_id", " id"))]
        return [_texts(table[name]) for name in (*sure, *others)]

    @functools.cached_property
    def ids(self) -> list[str] | None:
        splits = self.samples.split_codes.tolist()
        return next((ids for ids in self.id_columns if len(set(zip(splits, ids, strict=True))) == len(ids)), None)

    @functools.cached_property
    def labels(self) -> list[str]:
        """Each row's class as text. Empty where it has none, as with multi-label and regression labels."""
        codes, texts = self.samples.label_codes, [*(str(value).strip() for value in self.samples.class_values), ""]
        return [""] * len(self.items) if codes is None else [texts[code] for code in codes.tolist()]

    @functools.cached_property
    def classes(self) -> Classes:
        return Classes(self.samples)

    @functools.cached_property
    def class_names(self) -> dict[str, str]:
        """By the class's text, for the classes whose name is another."""
        pairs = zip(self.samples.class_values, self.samples.class_names, strict=True)
        return {str(value).strip(): name.strip() for value, name in pairs if name != str(value)}

    @functools.cached_property
    def kind(self) -> str:
        """What the fingerprints are of: "p" for pictures, "t" for texts, and "" if there are none."""
        return "p" if self._thumbnails() is not None else "t" if "text" in self.samples.table else ""

    def fingerprints(self, rows: NDArray[np.intp]) -> fingerprints.Fingerprints:
        if (thumbnails := self._thumbnails()) is not None:
            return fingerprints.of_pictures(thumbnails, rows)
        return fingerprints.of_texts(_texts(self.samples.table["text"].iloc[rows]))

    def lines(self, rows: NDArray[np.intp]) -> list[dict[str, str]]:
        """A line for each row, without its action."""
        blank = dict.fromkeys(COLUMNS, "") | {"version": str(VERSION)}
        found = zip(rows.tolist(), self.samples.split_codes[rows].tolist(), self._cells(rows), strict=True)
        return [
            blank
            | {
                "split": self.splits[code],
                "item": str(self.items[row]),
                "path": self.paths[row] if self.paths else "",
                "id": self.ids[row] if self.ids else "",
                "original_label": self.labels[row],
                "original_name": self.class_names.get(self.labels[row], ""),
                "split_size": str(self.sizes[self.splits[code]]),
                "fingerprint": fingerprint,
            }
            for row, code, fingerprint in found
        ]

    def data_check(self, split: str) -> str:
        """A few witness items with their labels and fingerprints, after a word for whether those last."""
        rows = self.rows_in(split)
        # `limit` keeps the items with the lowest of these draws, so samples of any size share their witnesses.
        draws = np.random.default_rng(0).random(int(self.items[rows].max()) + 1)[self.items[rows]]
        rows = rows[np.argsort(draws)[:WITNESSES]]
        cells = zip(rows.tolist(), self._cells(rows), strict=True)
        witnesses = [f"{self.items[row]}:{short_hash(self.labels[row])}:{cell}" for row, cell in cells]
        return " ".join(["fixed" if self.is_fixed(split) else "random", *witnesses])

    def is_fixed(self, split: str) -> bool:
        """Whether the split's fingerprints are known to be the same at each reading."""
        return self.kind != "p" or self.augmented(split) is False

    def _cells(self, rows: NDArray[np.intp]) -> list[str]:
        if not self.kind:
            return [""] * len(rows)
        return [f"{self.kind}{each:08x}" for each in self.fingerprints(rows).tolist()]


def short_hash(label: str) -> str:
    return f"{zlib.crc32(label.encode(errors='replace')) % 256:02x}" if label else ""


def _texts(column: "pd.Series[Any]") -> list[str]:
    def text(value: Any) -> str:
        return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value).strip()

    return ["" if missing else text(value) for value, missing in zip(column.tolist(), column.isna(), strict=True)]
