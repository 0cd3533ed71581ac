"""FSDP1's LOCAL_STATE_DICT: one vector for each wrapped unit, with no names or shapes. The model supplies them."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from torch import nn

from explorer.base.errors import CheckpointError
from explorer.checkpoints.entries import Entry, Parts, common_prefix, parts_of, without_wrappers
from explorer.checkpoints.files import Reader
from explorer.checkpoints.matching import WRAPPERS_AND_DDP, unwrapped
from explorer.checkpoints.tensors import LazyTensor, unflatten

Members = dict[Parts, nn.Parameter]

_PADDING_VALUE = 42
_ALIGNMENT_BYTES = 16
_MAX_PREFIX = 3


def is_flat(entry: Entry) -> bool:
    return entry.parts[-1:] == ("_flat_param",)


class _Mismatch(Exception):
    """The model's parameters do not make up a unit."""


@dataclass(frozen=True)
class _Placement:
    """One guess at where the model sits among the saved names: the parameters that each unit then holds."""

    units: dict[Entry, Members]
    unowned: int
    buffers_found: int


def split_flat_parameters(entries: Sequence[Entry], model: nn.Module, ranks: int, where: str) -> list[Entry]:
    """Replace the flat parameters that the model accounts for by the parameters in them."""
    flats = [entry for entry in entries if is_flat(entry)]
    if not flats:
        return list(entries)
    saved = {unwrapped(entry.parts): entry for entry in entries}
    placements = sorted(_placements(flats, saved, model), key=lambda p: (-p.buffers_found, p.unowned, -len(p.units)))
    used: set[Entry] = set()
    recovered: dict[Parts, Entry] = {}
    first_mismatch = None
    for placement in placements:
        if not used.isdisjoint(placement.units) or placement.buffers_found < placements[0].buffers_found:
            continue
        try:
            recovered |= _recover(placement, saved, ranks)
            used |= set(placement.units)
        except _Mismatch as mismatch:
            first_mismatch = first_mismatch or mismatch
    if not used:
        cause = first_mismatch or f"the model has no parameters where {flats[0].name} would put them"
        raise CheckpointError(
            f"{where} holds flat parameters that do not fit the model: {cause}. "
            "They store no names or shapes, so pass the very model that was trained."
        )
    return [*recovered.values(), *(e for e in entries if e not in used and unwrapped(e.parts) not in recovered)]


def _placements(flats: Sequence[Entry], saved: dict[Parts, Entry], model: nn.Module) -> Iterator[_Placement]:
    parameters = {unwrapped(parts_of(name)): p for name, p in model.named_parameters(remove_duplicate=False)}
    buffers = [unwrapped(parts_of(name)) for name, _ in model.named_buffers()]
    units = {unwrapped(entry.parts)[:-1]: entry for entry in flats}
    shared = common_prefix(name[:-1] for name in parameters)
    containers = {entry.container for entry in flats}
    roots = {
        name[:length]: None
        for name, entry in saved.items()
        if entry.container in containers
        for length in range(min(len(name), entry.depth + _MAX_PREFIX + 1))
    }
    tops = {name[len(shared) : len(shared) + 1] for name in parameters}
    for root, skip in itertools.product(roots, range(len(shared) + 1)):
        inner = [unit for unit in units if unit[: len(root)] == root and unit != root]
        if inner and skip == len(shared) and not any(unit[len(root) : len(root) + 1] in tops for unit in inner):
            continue
        owned: dict[Entry, Members] = defaultdict(dict)
        for name, parameter in parameters.items():
            full = (*root, *name[skip:])
            unit = next((full[:end] for end in range(len(full) - 1, -1, -1) if full[:end] in units), None)
            if unit is not None:
                owned[units[unit]][full] = parameter
        # A unit with no counterpart means another model, unless it only sits beside this one.
        if owned and all(units[unit] in owned for unit in inner):
            unowned = len(parameters) - sum(map(len, owned.values()))
            yield _Placement(owned, unowned, sum((*root, *name[skip:]) in saved for name in buffers))


def _recover(placement: _Placement, saved: dict[Parts, Entry], ranks: int) -> dict[Parts, Entry]:
    named = {name: p for members in placement.units.values() for name, p in members.items() if name in saved}
    # Under use_orig_params=True, each rank also saves its piece of every parameter, as a vector.
    aligned = any(saved[name].tensor.shape != tuple(p.shape) for name, p in named.items())
    if aligned:
        whole = {name[:-1] for name, p in named.items() if p.ndim > 1 and saved[name].tensor.shape == tuple(p.shape)}
        ignored = {name for name in named if name[:-1] in whole}
    else:
        ignored = set(named)
    recovered: dict[Parts, Entry] = {}
    for flat, members in placement.units.items():
        tensors = _split(flat, {name: p for name, p in members.items() if name not in ignored}, aligned, ranks)
        depth = len(without_wrappers(flat.container, WRAPPERS_AND_DDP))
        recovered |= {name: Entry(name, depth, tensor) for name, tensor in tensors.items()}
    return recovered


def _split(flat: Entry, members: Members, aligned: bool, ranks: int) -> dict[Parts, LazyTensor]:
    if any(nn.parameter.is_lazy(parameter) for parameter in members.values()):
        raise _Mismatch("its lazy layers have no shapes until it has run once")
    if reordered := [name for name, parameter in members.items() if not parameter.is_contiguous()]:
        raise _Mismatch(f"{'.'.join(reordered[0])} is not contiguous, and versions of torch flatten that differently")
    unique = list({id(parameter): parameter for parameter in members.values()}.values())
    sizes = [parameter.numel() for parameter in unique]
    # The alignment is that of the dtype computed in, which under mixed precision is not the one saved.
    own = _ALIGNMENT_BYTES // flat.tensor.dtype.itemsize
    layouts = {tuple(_starts(sizes, step)) for step in ((own, 8, 4) if aligned else (1,))}
    slack = max(ranks, 1) if aligned else 1
    fitting = [starts for starts in layouts if sizes and 0 <= flat.tensor.numel - starts[-1] - sizes[-1] < slack]
    if len(fitting) > 1:
        fitting = [starts for starts in fitting if _padding_is_intact(flat.tensor, starts, sizes)]
    if len(fitting) != 1 or len(flat.tensor.shape) != 1:
        raise _Mismatch(f"{flat.name} has {flat.tensor.numel:,} values, where the model has {sum(sizes):,}")
    tensors = {
        id(p): unflatten(flat.tensor, start, tuple(p.shape)) for p, start in zip(unique, fitting[0], strict=True)
    }
    return {name: tensors[id(parameter)] for name, parameter in members.items()}


def _starts(sizes: list[int], step: int) -> Iterator[int]:
    end = 0
    for size in sizes:
        start = end + -end % step
        yield start
        end = start + size


def _padding_is_intact(vector: LazyTensor, starts: Sequence[int], sizes: Sequence[int]) -> bool:
    ends = [start + size for start, size in zip(starts, sizes, strict=True)]
    gaps = [vector.run(end, start - end) for end, start in zip(ends, [*starts[1:], vector.numel], strict=True)]
    with Reader() as reader:
        return all(bool((gap.read(reader) == _PADDING_VALUE).all()) for gap in gaps)
