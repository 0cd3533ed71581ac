"""Decide which saved tensor goes where, and refuse what does not fit, before any weight is read."""

import contextlib
from collections import Counter

import torch
from torch import nn

from explorer.base.errors import CheckpointError
from explorer.base.notes import Note, announce
from explorer.base.wording import counted, dtype_name, some
from explorer.checkpoints.entries import choices, parts_of, state_dict_of
from explorer.checkpoints.files import parsing
from explorer.checkpoints.finding.saved_models import is_adapter_file
from explorer.checkpoints.fitting import Fit, fit_to_model
from explorer.checkpoints.flat import is_flat, split_flat_parameters
from explorer.checkpoints.formats.envelope import BATCH_COUNT
from explorer.checkpoints.libraries.adapters import active_adapters, has_merged_adapter, translate_adapter
from explorer.checkpoints.libraries.pretrained import translate_pretrained
from explorer.checkpoints.matching import Match
from explorer.checkpoints.opening import OpenedCheckpoint, open_checkpoint
from explorer.checkpoints.options import Checkpoint
from explorer.checkpoints.quantized import apply_scales, packed_weights_error
from explorer.checkpoints.renaming import renamed
from explorer.checkpoints.report import Report
from explorer.checkpoints.targets import Target, check_loadable, targets_of
from explorer.checkpoints.tensors import LazyTensor
from explorer.checkpoints.values import Shapeless, Unreadable

_SMALL_SHARE = 0.15
"""The most of a model that may be left unfilled for `strict=False` to be good advice: about a head."""


def open_for(model: nn.Module | None, options: Checkpoint) -> OpenedCheckpoint:
    """The checkpoint, in the form that suits the model if it was saved in several."""
    if model is None:
        return open_checkpoint(options)
    check_loadable(model)
    return open_checkpoint(options, active_adapters(model))


def plan_load(opened: OpenedCheckpoint, model: nn.Module, options: Checkpoint) -> tuple[Fit, Report]:
    targets, where = targets_of(model), str(opened.path)
    if not targets:
        raise CheckpointError(f"The model has no parameters or buffers to load {where} into. Check how it is built.")
    fit = _best_fit(opened, model, targets, options)
    packed = packed_weights_error(opened.config, where)
    if fit is None:
        raise packed or _unrelated(opened, targets)
    skipped = {*fit.missing, *fit.mismatched}
    unfilled = [target for target in targets if not skipped.isdisjoint(target.names)]
    nothing_fits = all(target.names[0].endswith(BATCH_COUNT) for target in fit.sources)
    is_little = not nothing_fits and _is_little(unfilled, fit, targets)
    if packed and unfilled and (fit.unexpected or not is_little):
        raise packed
    if nothing_fits or (options.strict and not fit.exact):
        raise _mismatch_error(opened, fit, is_little=is_little)
    return fit, _report(opened, model, fit, options)


def _best_fit(opened: OpenedCheckpoint, model: nn.Module, targets: list[Target], options: Checkpoint) -> Fit | None:
    """As the model's library would read the checkpoint, unless the names fit better as they were saved."""
    with parsing(opened.path):
        entries = split_flat_parameters(opened.entries, model, opened.contents.ranks, str(opened.path))
    saved = apply_scales(entries, targets, opened.config)
    if adapter := translate_adapter(saved.entries, model, opened):
        return fit_to_model(saved.then(adapter), model, targets, opened, options.rename)
    converted = translate_pretrained(saved.entries, model, opened)
    fit = fit_to_model(saved.then(converted), model, targets, opened, options.rename) if converted else None
    if fit is None:
        return fit_to_model(saved, model, targets, opened, options.rename)
    if not fit.exact:
        with contextlib.suppress(CheckpointError):
            plain = fit_to_model(saved, model, targets, opened, options.rename)
            if plain and (len(plain.sources), plain.exact) > (len(fit.sources), False):
                return plain
    return fit


def _left(fit: Fit) -> list[str]:
    accounted = {entry.name for entry in fit.match.pairs.values()} | {*fit.unexpected, *fit.consumed}
    return [*(entry.name for entry in fit.translation.entries if entry.name not in accounted), *fit.translation.left]


def _report(opened: OpenedCheckpoint, model: nn.Module, fit: Fit, options: Checkpoint) -> Report:
    match, contents = fit.match, opened.contents
    named = [name for target in fit.sources for name in target.names]
    notes = [*contents.notes, *fit.translation.notes]
    warnings = [*fit.translation.warnings, *fit.warnings]
    if fit.alternatives:
        roots = choices(dict.fromkeys(other.root for other in fit.alternatives))
        notes.append(f"Weights under {roots} were passed over. key= chooses them.")
    if options.rename and not match.renamed and len(match.pairs) + len(match.unmatched) == len(fit.translation.entries):
        notes.append("rename= changed no name.")
    if fit.uncounted:
        notes.append(f"The checkpoint has no {BATCH_COUNT}, which only training uses.")
    if fit.consumed:
        notes.append(f"The model's load hooks took {some(sorted(fit.consumed), 3)}.")
    if any(map(is_adapter_file, opened.other_forms)) and not any("lora_" in name for name in named):
        warnings.append(
            f"{opened.path} also holds a PEFT adapter, which was not applied. Unless it is merged into these weights, "
            f"wrap the model: peft.PeftModel.from_pretrained(model, {str(opened.folder)!r})."
        )
    if has_merged_adapter(model):
        warnings.append(
            f"The model's adapter is merged into its weights, so the one in {opened.path} has no effect. Unless that "
            "was saved merged too, call model.unmerge_adapter() and load it again."
        )
    return Report(
        path=opened.path,
        layout=contents.layout,
        ranks=contents.ranks,
        files=contents.files,
        key=".".join(match.root),
        loaded=tuple(named),
        nbytes=sum(source.nbytes for source in fit.sources.values()),
        renamed=_renamed(match),
        tied=tuple(
            name for target in fit.sources if target.names[1:] for name in target.names if name not in match.pairs
        ),
        cast=_casts(fit.sources),
        missing=tuple(fit.missing),
        mismatched=fit.mismatched,
        unexpected=tuple(fit.unexpected),
        left=(*_left(fit), *contents.skipped),
        notes=tuple(notes),
        warnings=tuple(dict.fromkeys(warnings)),
    )


def plan_read(opened: OpenedCheckpoint, model: nn.Module | None, options: Checkpoint) -> dict[str, LazyTensor]:
    """The state dict, unread: under the model's names if there is one, else under the names it was saved with."""
    if model is not None:
        fit, report = plan_load(opened, model, options)
        announce(Note(text, warning=True) for text in report.warnings)
        named = {name: source for target, source in fit.sources.items() for name in target.names}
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


def _renamed(match: Match) -> dict[str, str]:
    return {
        entry.name: name
        for name, entry in match.pairs.items()
        if parts_of(entry.name) not in (parts_of(name), (*match.root, *parts_of(name)))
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


def _is_little(unfilled: list[Target], fit: Fit, targets: list[Target]) -> bool:
    """Whether the model would be much the same without them. Under an adapter, they are held against the adapter."""

    def values(group: list[Target]) -> int:
        tensors = [target.value for target in group if isinstance(target.value, torch.Tensor)]
        return sum(tensor.numel() for tensor in tensors if not nn.parameter.is_lazy(tensor))

    needed = [target for target in targets if not fit.translation.optional.issuperset(target.names)]
    return len(unfilled) <= max(4, _SMALL_SHARE * len(needed)) and values(unfilled) <= _SMALL_SHARE * values(needed)


def _mismatch_error(opened: OpenedCheckpoint, fit: Fit, *, is_little: bool) -> CheckpointError:
    missing, mismatched, unexpected, left = fit.missing, fit.mismatched, fit.unexpected, _left(fit)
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
    # Names that are missing while others are unexpected are likely the same weights, which skipping would lose.
    may_skip = is_little and not (missing and unexpected) and len(unexpected) <= max(4, _SMALL_SHARE * len(fit.sources))
    if any("lora_" in name for name in (*missing, *unexpected, *mismatched)):  # Part of an adapter is another model.
        lines.append("An adapter's model is built by peft.PeftModel.from_pretrained(base_model, path).")
        may_skip = False
    return CheckpointError("\n".join([*lines, advice + (", and strict=False loads what fits." if may_skip else ".")]))
