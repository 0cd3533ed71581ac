"""Decide which saved tensor goes where, and refuse what does not fit, before any weight is read."""

from collections import Counter
from dataclasses import dataclass

import torch
import xxhash
from torch import nn

from explorer.base.errors import CheckpointError
from explorer.base.wording import counted, dtype_name, some
from explorer.checkpoints.entries import Entry, choices, parts_of, state_dict_of
from explorer.checkpoints.files import Reader, parsing
from explorer.checkpoints.flat import is_flat, split_flat_parameters
from explorer.checkpoints.matching import Match, best_match, unwrapped
from explorer.checkpoints.opening import OpenedCheckpoint
from explorer.checkpoints.options import Checkpoint
from explorer.checkpoints.renaming import renamed
from explorer.checkpoints.report import Report
from explorer.checkpoints.targets import Target, targets_of, transient_buffers
from explorer.checkpoints.tensors import LazyTensor, raw_bytes
from explorer.checkpoints.values import Shapeless, Unreadable

BATCH_COUNT = "num_batches_tracked"


@dataclass(frozen=True)
class LoadPlan:
    """`uncounted` are BatchNorm's counters, where the checkpoint is from before torch had them."""

    sources: dict[Target, LazyTensor]
    uncounted: list[Target]
    report: Report


def plan_load(opened: OpenedCheckpoint, model: nn.Module, options: Checkpoint) -> LoadPlan:
    targets, where = targets_of(model), str(opened.path)
    if not targets:
        raise CheckpointError(f"The model has no parameters or buffers to load {where} into. Check how it is built.")
    with parsing(opened.path):
        entries = split_flat_parameters(opened.entries, model, opened.contents.ranks, where)
    match, alternatives = best_match(entries, targets, options.rename, opened.root, where)
    if match is None:
        raise _unrelated(opened, targets)

    sources: dict[Target, LazyTensor] = {}
    absent: list[Target] = []
    mismatched: dict[str, str] = {}
    for target in targets:
        saved = {name: match.pairs[name] for name in target.names if name in match.pairs}
        if not saved:
            absent.append(target)
        elif faults := _faults(target, saved):
            mismatched |= faults
        else:
            sources[target] = next(iter(saved.values())).tensor
    counts_batches = any(name.endswith(BATCH_COUNT) for name in match.pairs)
    uncounted = [target for target in absent if target.names[0].endswith(BATCH_COUNT) and not counts_batches]
    missing = [name for target in absent if target not in uncounted for name in target.names]
    # Older releases of a model saved buffers that it now computes, and AveragedModel adds a count of its own.
    harmless = {unwrapped(parts_of(name)) for name in (*transient_buffers(model), "n_averaged")}
    unexpected = [entry.name for entry, name in match.unmatched.items() if unwrapped(name) not in harmless]
    accounted = {entry.name for entry in match.pairs.values()} | set(unexpected)
    left = [entry.name for entry in entries if entry.name not in accounted]

    only_counters = all(target.names[0].endswith(BATCH_COUNT) for target in sources)
    if only_counters or (options.strict and (missing or mismatched or unexpected)):
        raise _mismatch_error(opened, missing, mismatched, unexpected, left, partly=not only_counters)

    named = {name: source for target, source in sources.items() for name in target.names}
    notes = list(opened.contents.notes)
    if alternatives:
        notes.append(
            f"Weights under {choices(dict.fromkeys(m.root for m in alternatives))} were passed over. key= chooses them."
        )
    if options.rename and not match.renamed and len(match.pairs) + len(match.unmatched) == len(entries):
        notes.append("rename= changed no name.")
    if uncounted:
        notes.append(f"The checkpoint has no {BATCH_COUNT}, which only training uses.")
    report = Report(
        path=opened.path,
        layout=opened.contents.layout,
        ranks=opened.contents.ranks,
        files=opened.contents.files,
        key=".".join(match.root),
        loaded=tuple(named),
        nbytes=sum(source.nbytes for source in sources.values()),
        renamed=_renamed(match),
        tied=tuple(name for name in named if name not in match.pairs),
        cast=_casts(sources),
        missing=tuple(missing),
        mismatched=mismatched,
        unexpected=tuple(unexpected),
        left=(*left, *opened.contents.skipped),
        notes=tuple(notes),
    )
    return LoadPlan(sources, uncounted, report)


def plan_read(opened: OpenedCheckpoint, model: nn.Module | None, options: Checkpoint) -> dict[str, LazyTensor]:
    """The state dict, unread: under the model's names if there is one, else under the names it was saved with."""
    if model is not None:
        plan = plan_load(opened, model, options)
        named = {name: source for target, source in plan.sources.items() for name in target.names}
        return {name: named[name] for name in model.state_dict(keep_vars=True) if name in named}
    where, advice = str(opened.path), "Pass the model as model= (--model MODULE:FACTORY on the command line)."
    if opened.contents.caveat:
        raise CheckpointError(f"{opened.contents.caveat}. Copy any others there. {advice}")
    _, entries = state_dict_of(opened.entries, opened.root, where)
    if any(map(is_flat, entries.values())):
        raise CheckpointError(f"{where} holds flat parameters (LOCAL_STATE_DICT), with no names or shapes. {advice}")
    for entry in entries.values():
        if isinstance(entry.tensor, Unreadable):
            raise entry.tensor.error()
    names = renamed(list(entries), options.rename) if options.rename else list(entries)
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise CheckpointError(f"rename= gives the name {repeated[0]} to several tensors. Map one elsewhere.")
    return {name: entry.tensor for name, entry in zip(names, entries.values(), strict=True) if name}


def _faults(target: Target, saved: dict[str, Entry]) -> dict[str, str]:
    faults = {name: cause for name, entry in saved.items() if (cause := target.mismatch(entry.tensor))}
    copies = {entry.tensor for entry in saved.values()}
    if not faults and len(copies) > 1 and len({_digest(copy) for copy in copies}) > 1:
        first, *others = saved
        return {first: f"tied to {some(others)} in the model, but not equal to it in the checkpoint"}
    return faults


def _digest(tensor: LazyTensor) -> bytes:
    """Compare copies without holding two at once."""
    with Reader() as reader:
        return xxhash.xxh3_128_digest(raw_bytes(tensor.read(reader).contiguous()))


def _renamed(match: Match) -> dict[str, str]:
    return {
        entry.name: name
        for name, entry in match.pairs.items()
        if entry.parts not in (parts_of(name), (*match.root, *parts_of(name)))
    }


def _casts(sources: dict[Target, LazyTensor]) -> dict[str, str]:
    return {
        target.names[0]: f"{dtype_name(source.dtype)} to {dtype_name(target.value.dtype)}"
        for target, source in sources.items()
        if isinstance(target.value, torch.Tensor) and not isinstance(source, Shapeless)
        if source.dtype != target.value.dtype
    }


def _unreadable_error(opened: OpenedCheckpoint) -> CheckpointError | None:
    """What may keep the weights out of sight, whatever their names."""
    for entry in opened.entries:
        if isinstance(entry.tensor, Unreadable):
            return entry.tensor.error()
        if entry.parts[-1:] == ("flat_param_0",):
            return CheckpointError(
                f"{opened.path} holds fairscale's flat shards ({entry.name}) without their names and shapes. "
                "Save local_metadata_dict() beside local_state_dict() on each rank."
            )
    return None


def _unrelated(opened: OpenedCheckpoint, targets: list[Target]) -> CheckpointError:
    return _unreadable_error(opened) or CheckpointError(
        f"{opened.path} seems to be for another model: none of its names match. "
        f"It has {some((entry.name for entry in opened.entries), 3)}. "
        f"The model has {some((target.names[0] for target in targets), 3)}. "
        "If only the names differ, map them with rename=."
    )


def _mismatch_error(
    opened: OpenedCheckpoint,
    missing: list[str],
    mismatched: dict[str, str],
    unexpected: list[str],
    left: list[str],
    *,
    partly: bool,
) -> CheckpointError:
    lines = [f"{opened.path} does not fit the model, which is unchanged."]
    if mismatched:
        causes = some((f"{name} is {cause}" for name, cause in mismatched.items()), 5, "; ")
        lines.append(f"Wrong shape or kind, {counted(len(mismatched), 'tensor')}: {causes}.")
    if missing:
        lines.append(f"Missing from the checkpoint, {counted(len(missing), 'key')}: {some(missing, 8)}.")
    if unexpected:
        lines.append(f"Unexpected in the checkpoint, {counted(len(unexpected), 'key')}: {some(unexpected, 8)}.")
    if missing and left:
        lines.append(f"Elsewhere, the checkpoint has {some(left, 3)}.")
    if missing and (unreadable := _unreadable_error(opened)):
        lines.append(str(unreadable))
    if mismatched and "slices" in opened.contents.layout:
        lines.append("If the checkpoint's tensors are the shorter ones, the last rank's file is missing.")
    advice = "Check that this is the model that was trained. key= picks a part of the checkpoint, rename= maps names"
    return CheckpointError("\n".join([*lines, advice + (", and strict=False loads what fits." if partly else ".")]))
