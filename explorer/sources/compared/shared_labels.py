"""One list of classes and one set of labels for two sessions, so that both models are judged alike."""

import dataclasses

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from explorer.base.errors import DataError
from explorer.base.hashing import digest
from explorer.base.wording import counted
from explorer.data.samples import Samples, label_column
from explorer.edits.applying import RowEdits, apply_edits


def class_keys(first: Samples, second: Samples) -> list[list[str]]:
    """What each class is known by: its name, since the two may number them differently, unless more values agree."""
    names = [[name.strip().casefold() for name in each.class_names] for each in (first, second)]
    values = [[str(value) for value in each.class_values] for each in (first, second)]
    distinct = all(len(set(own)) == len(own) for own in names)
    return names if distinct and len({*names[0]} & {*names[1]}) >= len({*values[0]} & {*values[1]}) else values


def _unlike_labels(first: Samples, second: Samples) -> NDArray[np.bool_]:
    """Marks the rows whose multi-label or continuous labels differ. Numbers are compared as float32."""
    if first.label_kind != second.label_kind or first.label_kind not in ("multilabel", "regression"):
        return np.zeros(len(first.table), bool)
    ours, theirs = first.table["label"], second.table["label"]
    if first.label_kind == "regression":
        ours, theirs = (each.map(lambda label: np.float32(label).tobytes()) for each in (ours, theirs))
    return np.array([one != other for one, other in zip(ours, theirs, strict=True)])


class SharedLabels:
    """A label that the user has reviewed counts, and otherwise the second session's. What either excludes is out."""

    def __init__(self, first: Samples, second: Samples) -> None:
        both, keys = (first, second), class_keys(first, second)
        # The classes of the session that has more, so that the usual case renumbers nothing.
        order = (1, 0) if len(keys[1]) > len(keys[0]) else (0, 1)
        classes = {key: (side, at) for side in order[::-1] for at, key in enumerate(keys[side])}
        places = {key: at for at, key in enumerate(dict.fromkeys([*keys[order[0]], *keys[order[1]]]))}
        self._values = tuple(both[side].class_values[at] for side, at in map(classes.__getitem__, places))
        self._names = tuple(both[side].class_names[at] for side, at in map(classes.__getitem__, places))
        self._codes = [np.array([*(places[key] for key in own), -1], np.int32) for own in keys]
        """For each side, the shared code by its own class code, with -1 for -1."""
        renumbered = any((codes[:-1] != np.arange(len(codes) - 1)).any() for codes in self._codes)
        if renumbered and "multilabel" in (first.task, first.label_kind, second.task, second.label_kind):
            raise DataError(
                "these sessions number their classes differently, and multi-label classes are compared by number. "
                "Put one model's outputs, labels and class_names= in the other's order."
            )
        self._excluded = np.flatnonzero(first.excluded | second.excluded)
        self._other_labels = next(
            (each for each in both[::-1] if each.label_kind in ("multilabel", "regression")), None
        )
        self._unlike = _unlike_labels(first, second)
        ours, theirs = (
            np.full(len(each.table), -1) if each.label_codes is None else self._codes[side][each.label_codes]
            for side, each in enumerate(both)
        )
        reviewed = [np.False_ if each.reviewed is None else each.reviewed for each in both]
        self._labels = np.where((theirs < 0) | (reviewed[0] & ~reviewed[1]), ours, theirs).astype(np.int32)
        differing = int(np.sum((ours != theirs) & (ours >= 0) & (theirs >= 0)) + self._unlike.sum())
        judged = "Both models are judged by the one that you edited, or else by the second session's."
        self.note = f"The sessions differ in {counted(differing, 'label')}. {judged}" if differing else None

    def own_value(self, side: int, samples: Samples, code: int) -> object:
        """What a session calls the class that has this code here. Its name, if the session lacks it."""
        found = np.flatnonzero(self._codes[side][:-1] == code)
        return samples.class_values[found[0]] if len(found) else self._names[code]

    def applied(self, side: int, samples: Samples) -> Samples:
        """`samples` are that session's, at any of its checkpoints."""
        if (self._labels >= 0).any():
            samples = self._relabelled(side, samples)
        elif (other := self._other_labels) is not None and samples.task in (None, other.label_kind):
            table = samples.table.assign(**other.table.filter(["label", "label_name"]))
            if side == 0 and "loss" in table:  # It was measured against the first session's own labels.
                table["loss"] = table["loss"].mask(self._unlike)
            samples = dataclasses.replace(samples, table=table, label_kind=other.label_kind)
        if samples.label_codes is not None or samples.prediction_codes is not None:
            samples = self._renumbered(side, samples)
        excluded = self._excluded if len(self._excluded) else None
        return dataclasses.replace(
            samples, excluded_rows=excluded, digest=digest(samples.digest, self._labels, excluded)
        )

    def _relabelled(self, side: int, samples: Samples) -> Samples:
        """In the session's own numbering, followed by the classes that it lacks, so that its losses can be had."""
        codes = self._codes[side][:-1]
        lacking = np.setdiff1d(np.arange(len(self._names)), codes)
        labels = np.append(np.argsort([*codes, *lacking]), -1)[self._labels].astype(np.int32)
        new = labels if samples.label_codes is None else np.where(labels == samples.label_codes, np.int32(-1), labels)
        unmarked, more = np.zeros(len(new), bool), {(at,): self._names[at] for at in lacking.tolist()}
        edited = apply_edits(samples, RowEdits(new, unmarked, unmarked, {}, more))
        own = {name: edited.table[name] for name in ("label", "loss") if name in edited.table}
        return dataclasses.replace(edited, table=samples.table.assign(**own), metadata_columns=samples.metadata_columns)

    def _renumbered(self, side: int, samples: Samples) -> Samples:
        labels = self._labels if samples.label_codes is not None else None
        predictions = None if samples.prediction_codes is None else self._codes[side][samples.prediction_codes]
        columns: dict[str, pd.Series] = {}
        for name, codes in (("label", labels), ("prediction", predictions)):
            if codes is not None:
                columns[name] = label_column("multiclass", codes, self._values)
                if self._names != tuple(map(str, self._values)):
                    columns[f"{name}_name"] = label_column("multiclass", codes, self._names)
        return dataclasses.replace(
            samples,
            table=samples.table.assign(**columns),
            class_values=self._values,
            class_names=self._names,
            label_codes=labels,
            prediction_codes=predictions,
            class_losses=None,
        )
