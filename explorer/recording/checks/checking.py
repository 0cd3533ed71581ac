"""Recording that checks itself: a row must be what its item gives when it is run alone, without padding.

Each new kind of batch is checked. Where rows differ, the cause decides what follows. A layer that is random or mixes
its batch has no such row, and is kept as it ran, with a note. For any other cause the items are run in groups of one
length from then on, and if those fail the check too, one at a time.
"""

import enum
import functools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from explorer.base.errors import DataError, LayerError
from explorer.base.notes import Note
from explorer.data.batch import Batch
from explorer.modules.layers import OUTPUT, RECEIVED
from explorer.recording.checks.criteria import kind_of, paddings_in, rows_agree, rows_to_check
from explorer.recording.checks.diagnosis import Diagnosis, are_among, diagnose
from explorer.recording.checks.splitting import Masks, cannot_run_alone, has_padding
from explorer.recording.layer_recorder import SCORES, LayerRecorder, Recording

_PADDINGS = 8
"""How many paddings are checked whatever the kind of batch, since some do no harm: an even one before a stride of 2."""


class Grouping(enum.Enum):
    WHOLE = enum.auto()
    BY_LENGTH = enum.auto()
    ALONE = enum.auto()


class CheckedRecorder:
    """Use it inside `runner.evaluating()`. `unchecked` names the layers that the caller is going to refuse."""

    def __init__(self, recorder: LayerRecorder, unchecked: Collection[str] = ()) -> None:
        self._recorder, self._runner = recorder, recorder.runner
        self._survey, self._splitter = recorder.plan.survey, recorder.plan.splitter
        self._grouping = Grouping.WHOLE
        self._checked_kinds: set[Any] = set()
        self._checked_paddings: set[Any] = set()
        self._as_batched = set(unchecked)
        """The layers that are taken from the whole batch, whatever the grouping, and are not checked again."""
        self._refused: dict[str, LayerError] = {}
        self._notes: dict[str, list[Note]] = {}

    def record(self, batch: Batch) -> Recording:
        model_makes_masks = any(site.call is not None for site in self._survey.mask_sites)
        self._as_batched -= self._refused.keys()
        as_given = self._grouping is Grouping.WHOLE or self._as_batched or model_makes_masks or not batch.divisible
        whole = self._recorder.record(batch) if as_given else None
        masks = self._survey.masks_in(batch) if whole is None else whole.masks
        self._splitter.observe(batch, masks)
        if not batch.divisible and len(batch) > 1:
            assert whole is not None
            self._note(_INDIVISIBLE, warning=True)
            return self._finish(whole)
        if whole is not None and self._grouping is Grouping.WHOLE and self._passes_check(batch, whole):
            return self._finish(whole)
        while (recording := self._record_in_groups(batch, masks)) is None:
            pass
        if self._as_batched:
            whole = whole or self._recorder.record(batch)
            for name in self._as_batched:
                for found, batched in ((recording.rows, whole.rows), (recording.failures, whole.failures)):
                    found.pop(name, None)
                    found.update({name: batched[name]} if name in batched else {})  # type: ignore[dict-item]
        return self._finish(recording)

    def record_alone(self, batch: Batch, row: int) -> Recording:
        """One item, without the others or their padding, which leaves nothing to check."""
        if len(batch) > 1 and not batch.divisible:
            raise DataError("the batch cannot be cut into its items")
        return self._record_part(batch, [row], self._survey.masks_in(batch))[1]

    def _record_in_groups(self, batch: Batch, masks: Masks) -> Recording | None:
        """None if a group failed its check, which has made the grouping finer."""
        alone = self._grouping is Grouping.ALONE
        groups = [[row] for row in range(len(batch))] if alone else self._splitter.equal_lengths(batch, masks)
        recordings = []
        for rows in groups:
            part, recording = self._record_part(batch, rows, masks)
            if len(rows) > 1 and not self._passes_check(part, recording):
                return None
            recordings.append(recording)
        return _joined(groups, recordings)

    def _record_part(
        self, batch: Batch, rows: Sequence[int], masks: Masks, *, trim: bool = True
    ) -> tuple[Batch, Recording]:
        part = self._splitter.part(batch, rows, masks, trim=trim)
        try:
            recording = self._recorder.record(part)
        except DataError as error:
            if not (trim and has_padding(masks)):
                raise cannot_run_alone(error) from error
            self._note(_NEEDS_PADDING)
            return self._record_part(batch, rows, masks, trim=False)
        recording.rows = {name: values[: len(rows)] for name, values in recording.rows.items()}
        return part, recording

    def _passes_check(self, batch: Batch, recording: Recording) -> bool:
        """Whether the rows may be kept. If not, the grouping is now finer."""
        masks, lengths = recording.masks, self._splitter.lengths(batch, recording.masks)
        names = [name for name in recording.rows if name not in self._as_batched and name not in self._refused]
        if not names or (len(batch) == 1 and not has_padding(masks)):
            return True
        chosen = rows_to_check(lengths, recording.rows[names[0]])
        kind = self._grouping, len(chosen) > 1, kind_of(batch, masks, lengths)
        paddings = {key: row for key, row in paddings_in(masks, lengths).items() if key not in self._checked_paddings}
        paddings = dict(list(paddings.items())[: _PADDINGS - len(self._checked_paddings)])
        if kind in self._checked_kinds and not paddings:
            return True
        chosen[1:1] = [row for row in paddings.values() if row not in chosen]
        if has_padding(masks) and not self._splitter.trims:
            self._note(_NEEDS_PADDING)
        if differing := self._differing(batch, recording, names, chosen):
            padded = has_padding(masks) or len(set(lengths)) > 1
            if unexplained := self._explain(batch, differing, chosen, padded=padded):
                self._regroup(unexplained, padded=padded)
                return False
        self._checked_kinds.add(kind)
        self._checked_paddings.update(paddings)
        return True

    def _differing(self, batch: Batch, recording: Recording, names: list[str], chosen: list[int]) -> list[str]:
        """The layers whose rows are not those of the chosen items alone. Refuses the ones that nothing can mend."""
        masks, differing = recording.masks, []
        alone = [self._record_part(batch, [row], masks)[1] for row in chosen]
        # The reverse order too, since a model that sorts its batch leaves a sorted one as it is.
        backward = sorted(chosen, reverse=True)
        turned = self._recorder.record(batch.part(backward)) if len(chosen) > 1 else None
        with_padding = functools.cache(
            lambda: [self._record_part(batch, [row], masks, trim=False)[1] for row in chosen]
        )
        for name in names:
            rows, references = recording.rows[name], alone
            # The padding is part of a row that keeps every position, or that pool= takes from a fixed one.
            if has_padding(masks) and (_other_width(name, alone, rows) or any(name in one.failures for one in alone)):
                references = with_padding()
                self._as_batched.add(name)
            if failure := next((one.failures[name] for one in references if name in one.failures), None):
                self._refused[name] = failure
            elif width := _other_width(name, references, rows):
                self._refused[name] = widths_differ(name, rows.shape[1], width)
            elif all(name in one.rows for one in references):
                expected = np.concatenate([one.rows[name] for one in references])
                found = [rows[chosen]]
                if turned is not None and name in turned.rows and turned.rows[name].shape == expected.shape:
                    found.append(turned.rows[name][[backward.index(row) for row in chosen]])
                if not all(rows_agree(each, expected, rows, self._survey.tolerance) for each in found):
                    differing.append(name)
        return differing

    def _explain(self, batch: Batch, differing: list[str], chosen: list[int], *, padded: bool) -> list[str]:
        """Set aside the layers that have no row of their own for an item, and return the others."""
        diagnosis = self._diagnose(batch, chosen, padded=padded)
        unexplained = []
        for name in differing:
            layer = OUTPUT if name == SCORES else name
            folded = self._survey.layouts[layer].fold is not None
            if layer in diagnosis.mixing:
                self._note(_mixing(_first_layer(diagnosis.mixing)), [name], warning=True)
                self._as_batched.add(name)
            elif layer in diagnosis.random and not padded and not folded:
                self._note(_random(_first_layer(diagnosis.random)), [name])
                if self._grouping is Grouping.WHOLE:
                    self._as_batched.add(name)
            elif name in self._as_batched or (folded and self._splitter.doubles and not padded):
                self._refused[name] = LayerError(
                    f"layer {layer!r} gives an item other rows in a batch than alone, and it cannot be captured "
                    'apart from its batch. Pass pool="mean" or batch_size=1, or pick a layer near it.'
                )
            else:
                unexplained.append(layer)
        return unexplained

    def _diagnose(self, batch: Batch, chosen: list[int], *, padded: bool) -> Diagnosis:
        longest, other = chosen[0], chosen[-1]
        diagnosis = diagnose(self._runner, self._survey, batch, longest, other, padded=padded)
        if callable(self._recorder.pool) and len(batch) > 1:  # The user's function may be what mixes.
            one, two = (self._recorder.record(batch.part([longest, row, other])).rows for row in (other, longest))
            for name in self._recorder.layers:
                plain = name in one and name in two and not self._survey.layouts[name].fold
                if plain and name not in (*diagnosis.random, *diagnosis.mixing):
                    ours, theirs = (torch.from_numpy(np.nan_to_num(rows[name])) for rows in (one, two))
                    if not are_among(ours, theirs, self._survey):
                        diagnosis.mixing.append(name)
        return diagnosis

    def _regroup(self, layers: list[str], *, padded: bool) -> None:
        first = min(layers, key=list(self._survey.probed).index)
        if padded and self._grouping is Grouping.WHOLE:
            self._grouping = Grouping.BY_LENGTH
            cause, how = f"Padding changes the rows of layer {first!r}", "without it, in groups of one length"
        else:
            self._grouping = Grouping.ALONE
            cause, how = f"Layer {first!r} gives an item another row in a batch than alone", "one at a time"
        self._note(f"{cause}, so items are run {how}. That is slower than whole batches.")

    def _note(self, text: str, layers: Sequence[str] = (), *, warning: bool = False) -> None:
        """Add a note on these layers, or on all."""
        for name in layers or (*self._recorder.layers, SCORES):
            if (note := Note(text, warning)) not in self._notes.get(name, ()):
                self._notes[name] = [*self._notes.get(name, ()), note]

    def _finish(self, recording: Recording) -> Recording:
        for text in self._runner.text.notes:
            self._note(text)
        rows = {name: values for name, values in recording.rows.items() if name not in self._refused}
        return Recording(rows, recording.failures | self._refused, notes=dict(self._notes))


_INDIVISIBLE = (
    "The rows were not checked against items run alone, since these batches cannot be taken apart. "
    "Pass a Dataset, or a DataLoader of one."
)
_NEEDS_PADDING = "The model fails on items without their padding, so those items keep it."


def _mixing(layer: str) -> str:
    return (
        f"The model mixes the items of a batch, first at layer {layer!r}. From there on, an item's rows depend on the "
        "others in its batch. Look there for batch statistics or a wrong batch_first, or pass batch_size=1."
    )


def _random(layer: str) -> str:
    return f"The model draws random numbers, first at layer {layer!r}. Rows from there on are one seeded draw."


def widths_differ(layer: str, one: int, other: int) -> LayerError:
    return LayerError(
        f"layer {layer!r} gives {one:,} features for some items and {other:,} for others, since their sizes differ. "
        'Pass pool="mean".'
    )


def _first_layer(names: list[str]) -> str:
    return next((name for name in names if not name.endswith(RECEIVED)), names[0])


def _other_width(name: str, recordings: list[Recording], rows: NDArray[np.float32]) -> int:
    widths = (recording.rows[name].shape[1] for recording in recordings if name in recording.rows)
    return next((width for width in widths if width != rows.shape[1]), 0)


def _joined(groups: list[list[int]], recordings: list[Recording]) -> Recording:
    """One recording, with the groups' rows back in the batch's order."""
    joined, order = Recording(), np.argsort(np.concatenate(groups))
    for recording in reversed(recordings):
        joined.failures |= recording.failures
    for name in recordings[0].rows:
        if all(name in recording.rows for recording in recordings):
            if width := _other_width(name, recordings, recordings[0].rows[name]):
                joined.failures[name] = widths_differ(name, recordings[0].rows[name].shape[1], width)
            else:
                joined.rows[name] = np.concatenate([recording.rows[name] for recording in recordings])[order]
    return joined
