"""Making a batch of some of a batch's items, without the padding that the others brought."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from explorer.base.errors import DataError
from explorer.data.batch import Batch
from explorer.modules.layers import INPUT, RECEIVED
from explorer.modules.trees import Path, first_tensor, leaves_by_path, map_leaves
from explorer.recording.checks.diagnosis import look_at_layers
from explorer.recording.runner import Runner
from explorer.recording.survey.mask_sites import MaskSite
from explorer.recording.survey.masks import is_padded, look_padded, token_axes
from explorer.recording.survey.probing import Survey

Masks = Mapping[MaskSite, Tensor]
_TRIED = 4


class Splitter:
    """Finds out what the model can run: some take inputs of one length only, and some fail on a batch of one."""

    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self.trims, self.doubles = True, False
        self.pads_itself = False
        """Whether the model lengthens a text with padding, as Longformer does to fill its windows."""
        self._not_padded: set[tuple[MaskSite, Path, tuple[int, int]]] = set()
        """The entries that have held more than one value where a mask says padding."""

    def try_out(self, runner: Runner, probes: Sequence[Batch], sample: Sequence[Batch]) -> set[str]:
        """Settle `trims` and `doubles` on a few items, and return the layers whose length differs between them."""
        batches = [(probes[0], self._survey.mask_sites), *((b, self._survey.masks_in(b)) for b in sample)]
        for batch, masks in batches:
            self.observe(batch, masks)
        batch, masks = next((pair for pair in batches if has_padding(pair[1])), batches[0])
        rows = [group[:1] for group in self.equal_lengths(batch, masks)[:_TRIED] if batch.divisible or len(batch) == 1]
        ways = [(trims, doubles) for doubles in (False, True) for trims in (True, False)]

        def run_all() -> set[str]:
            parts = [*(self.part(batch, row, masks) for row in rows), *(one for one in probes[1:] if len(one) == 1)]
            return {name for part in parts for name in self._other_lengths(runner, part)}

        for self.trims, self.doubles in ways[:-1]:
            if (results := runner.attempt(run_all)) is not None:
                return results
        self.trims, self.doubles = ways[-1]
        try:
            return run_all()
        except DataError as error:
            raise cannot_run_alone(error) from error

    def observe(self, batch: Batch, masks: Masks) -> None:
        """Learn from a whole batch which of its entries are padded along with each mask."""
        for site, real in masks.items():
            for path, leaf in _tensors(batch).items():
                self._not_padded |= {(site, path, at) for at in token_axes(leaf, real) if not is_padded(leaf, at, real)}

    def lengths(self, batch: Batch, masks: Masks) -> list[tuple[int, ...]]:
        """For each row, its number of real tokens under each mask, and then the sizes of its item."""
        counts = [real.sum(1).tolist() for real in masks.values()]
        return [(*(each[row] for each in counts), *size) for row, size in enumerate(batch.item_sizes())]

    def equal_lengths(self, batch: Batch, masks: Masks) -> list[list[int]]:
        """The rows, in groups that should need no padding. Masks say more than the length of a text does."""
        groups: dict[Any, list[int]] = {}
        for row, size in enumerate(batch.item_sizes()):
            key = tuple(real[row].numpy().tobytes() for real in masks.values()) or size
            groups.setdefault(key, []).append(row)
        return list(groups.values())

    def part(self, batch: Batch, rows: Sequence[int], masks: Masks, *, trim: bool = True) -> Batch:
        """These rows, with no padding that all of them have. A single row comes twice if the model needs that."""
        rows = list(rows) * (2 if self.doubles and len(rows) == 1 else 1)
        part = batch.part(rows)
        if not (trim and self.trims and masks):
            return part
        given = _tensors(batch)
        kept = {path for path, leaf in _tensors(part).items() if path in given and _same_length(leaf, given[path])}
        # A mask that the model makes is known for the whole batch only, and holds while the lengths are as they were.
        inner = {site: real[rows] for site, real in masks.items() if site.call is not None and site.entries <= kept}
        return self._trimmed(part, inner | self._survey.masks_in(part))

    def _other_lengths(self, runner: Runner, batch: Batch) -> list[str]:
        """The layers at which these items have another shape than those of the first probe."""
        layouts, ids = self._survey.layouts, {}

        def differs(name: str, tensor: Tensor) -> bool:
            if tensor.ndim == 2 and not tensor.is_floating_point():
                ids[name] = tensor
            values = layouts[name].items_first(tensor, len(batch))
            return values is not None and values.shape[1:] != layouts[name].shape

        found = look_at_layers(runner, self._survey, batch, differs)
        self.pads_itself |= _adds_padding(runner, ids)
        return [name for name, other in found.items() if other]

    def _trimmed(self, batch: Batch, masks: Masks) -> Batch:
        paths = iter(leaves_by_path(batch.content))

        def trim(leaf: Any) -> Any:
            path = next(paths)
            for real, axis in self._masks_along(path, leaf, masks) if isinstance(leaf, Tensor) else ():
                places = real.any(0).nonzero().flatten().tolist() or [0, real.shape[1] - 1]
                return leaf.narrow(axis, places[0], places[-1] - places[0] + 1).contiguous()
            return leaf

        return dataclasses.replace(batch, content=map_leaves(trim, batch.content), uncollated=None)

    def _masks_along(self, path: Path, leaf: Tensor, masks: Masks) -> Iterator[tuple[Tensor, int]]:
        """The masks that say where this entry is padded, the surest first, each with the entry's token axis."""
        own = [site for site in masks if path in site.entries or (site.call is None and site.path == path)]
        for sites, sure in ((own, False), (own, True), ([site for site in masks if site.entries], False)):
            for site in sites:
                for axes in token_axes(leaf, masks[site]):
                    if sure or ((site, path, axes) not in self._not_padded and is_padded(leaf, axes, masks[site])):
                        yield masks[site], axes[1]


def has_padding(masks: Masks) -> bool:
    return not all(real.all() for real in masks.values())


def refuse_unmarked_padding(sample: Sequence[Batch]) -> None:
    """For batches that came ready-made with no mask: if they were padded to their longest, that cannot be undone."""
    firsts = [(first_tensor(batch.content), len(batch)) for batch in sample if batch.uncollated is None]
    inputs = [x for x, size in firsts if x is not None and x.ndim > 1 and len(x) == size]
    if len({x.shape[1:] for x in inputs}) > 1 and look_padded(inputs):
        raise DataError(
            "these batches differ in length and look padded, but nothing says where, so each row would depend on its "
            "batch. Add an attention_mask or lengths to each batch, or pass the DataLoader that makes them."
        )


def cannot_run_alone(error: DataError) -> DataError:
    return DataError(
        f"the rows cannot be checked, since an item cannot be run apart from its batch: {error} "
        "If it is too short for the model, pad it to a fixed length in the data set."
    )


def _adds_padding(runner: Runner, ids: Mapping[str, Tensor]) -> bool:
    """Whether a table of words is given the model's input with padding after it."""
    for name, table in runner.layers.items():
        if isinstance(table, nn.Embedding) and table.padding_idx is not None and {INPUT, name + RECEIVED} <= ids.keys():
            given, read = ids[INPUT], ids[name + RECEIVED]
            if (added := read.shape[1] - given.shape[1]) > 0:
                return read.equal(nn.functional.pad(given.to(read.device), (0, added), value=table.padding_idx))
    return False


def _tensors(batch: Batch) -> dict[Path, Tensor]:
    return {path: leaf for path, leaf in leaves_by_path(batch.content).items() if isinstance(leaf, Tensor)}


def _same_length(part: Tensor, whole: Tensor) -> bool:
    """Whether only the number of items differs."""
    return part.ndim == whole.ndim and sum(a != b for a, b in zip(part.shape, whole.shape, strict=True)) <= 1
