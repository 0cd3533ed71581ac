"""How a checkpoint's tensors fit a model: what goes where, and what is left over on either side."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import xxhash
from torch import nn

from explorer.base.errors import CheckpointError
from explorer.base.wording import some
from explorer.checkpoints.entries import Entry, common_prefix, parts_of, state_dict_of, without_wrappers
from explorer.checkpoints.files import Reader
from explorer.checkpoints.formats.envelope import BATCH_COUNT
from explorer.checkpoints.load_hooks import HookedLoad, HookFailure, has_load_hooks, is_inside, refusal, try_load
from explorer.checkpoints.matching import WRAPPERS_AND_DDP, Match, best_match, unwrapped
from explorer.checkpoints.opening import OpenedCheckpoint
from explorer.checkpoints.quantized import refuse_unscaled
from explorer.checkpoints.renaming import Rename
from explorer.checkpoints.targets import Target, transient_buffers
from explorer.checkpoints.tensors import LazyTensor, raw_bytes
from explorer.checkpoints.translation import Translation
from explorer.modules.wrappers import outermost


@dataclass(eq=False)
class Fit:
    """`uncounted` are BatchNorm's counters, where the checkpoint is from before torch had them."""

    translation: Translation
    match: Match
    alternatives: list[Match]
    sources: dict[Target, LazyTensor] = field(default_factory=dict)
    hooked: list[HookedLoad] = field(default_factory=list)
    """The modules that load their part of `sources` themselves."""
    missing: list[str] = field(default_factory=list)
    mismatched: dict[str, str] = field(default_factory=dict)
    unexpected: list[str] = field(default_factory=list)
    uncounted: list[Target] = field(default_factory=list)
    consumed: set[str] = field(default_factory=set)
    """Saved names that are not the model's, but that its load hooks took."""
    warnings: list[str] = field(default_factory=list)

    @property
    def exact(self) -> bool:
        return not (self.missing or self.mismatched or self.unexpected)


def fit_to_model(
    translation: Translation, model: nn.Module, targets: list[Target], opened: OpenedCheckpoint, rename: Rename | None
) -> Fit | None:
    """None if no names match."""
    hooked = dict(outermost(model, has_load_hooks))
    match, alternatives = best_match(translation.entries, targets, rename, opened.root, str(opened.path))
    if hooked and not rename and (match is None or match.added):
        # What looks like another prefix, or like another model, may be old names that a hook knows.
        for literal in _literal_matches(translation.entries, targets, opened):
            try:
                attempt = _fill_in(Fit(translation, literal, []), model, targets, hooked, opened)
            except CheckpointError:
                continue
            if attempt.exact and attempt.consumed:
                return attempt
    return None if match is None else _fill_in(Fit(translation, match, alternatives), model, targets, hooked, opened)


def _literal_matches(entries: Sequence[Entry], targets: list[Target], opened: OpenedCheckpoint) -> Iterator[Match]:
    """The state dict under its own names, less none, some or all of the prefix that they share."""
    try:
        root, named = state_dict_of(entries, opened.root, str(opened.path))
    except CheckpointError:
        return
    own = {name for target in targets for name in target.names}
    shared = common_prefix(parts_of(name)[:-1] for name in named)
    for length in range(len(shared) + 1):
        names = {parts_of(name)[length:]: entry for name, entry in named.items()}
        pairs = {".".join(name): entry for name, entry in names.items() if ".".join(name) in own}
        unmatched = {entry: name for name, entry in names.items() if ".".join(name) not in own}
        yield Match(pairs, unmatched, (*root, *shared[:length]), (), frozenset())


def _fill_in(
    fit: Fit, model: nn.Module, targets: list[Target], hooked: dict[str, nn.Module], opened: OpenedCheckpoint
) -> Fit:
    pairs = fit.match.pairs
    placed = [(target, pairs[name]) for target in targets for name in target.names if name in pairs]
    refuse_unscaled(placed, fit.translation.entries, str(opened.path))
    for target in targets:
        saved = {name: pairs[name] for name in target.names if name in pairs}
        if faults := _faults(target, saved):
            fit.mismatched |= faults
        elif saved:
            fit.sources[target] = next(iter(saved.values())).tensor
    excused = set(fit.translation.optional)
    for name, module in hooked.items():
        excused |= _run_hooks(fit, name, module, targets, opened)

    absent = [t for t in targets if t not in fit.sources and not any(name in fit.mismatched for name in t.names)]
    if not any(name.endswith(BATCH_COUNT) for name in pairs):
        fit.uncounted = [target for target in absent if target.names[0].endswith(BATCH_COUNT)]
    absent = [target for target in absent if target not in fit.uncounted and not excused.issuperset(target.names)]
    fit.missing = [name for target in absent for name in target.names]
    # Older releases of a model saved buffers that it now computes, and AveragedModel adds a count of its own.
    harmless = {unwrapped(parts_of(name)) for name in (*transient_buffers(model), "n_averaged")}
    fit.unexpected += [
        entry.name
        for entry, name in fit.match.unmatched.items()
        if unwrapped(name) not in harmless and entry.name not in fit.consumed
    ]
    return fit


def _run_hooks(fit: Fit, name: str, module: nn.Module, targets: list[Target], opened: OpenedCheckpoint) -> set[str]:
    """Correct the fit by what a module with its own loading code makes of its part. Returns what it can do without."""
    own = {inner: target for target in targets for inner in target.names if is_inside(inner, name)}
    prefix = without_wrappers(parts_of(name), WRAPPERS_AND_DDP)
    strays = {
        ".".join((*parts_of(name), *unwrapped(parts)[len(prefix) :])): entry
        for entry, parts in fit.match.unmatched.items()
        if unwrapped(parts)[: len(prefix)] == prefix
    }
    state = {inner: fit.sources[target] for inner, target in own.items() if target in fit.sources}
    state |= {inner: entry.tensor for inner, entry in strays.items()}
    # Other shapes may be what the module is there to convert. Other kinds of number it would only cast.
    reshaped = {
        inner: entry.tensor
        for inner, target in own.items()
        if inner in fit.mismatched and (entry := fit.match.pairs[inner]).tensor.shape != target.value.shape
    }
    if not state and not reshaped and fit.translation.optional.issuperset(own):
        return set()
    load = HookedLoad(name, module, state | reshaped, _saved_metadata(name, fit.match, opened))
    keeps_versions = "torch.save" in opened.contents.layout
    try:
        try:
            outcome = try_load(load, keeps_versions=keeps_versions)
        except HookFailure:
            if not reshaped:
                raise
            outcome = try_load(replace(load, state=state), keeps_versions=keeps_versions)
    except HookFailure as failure:
        if not state:  # Its weights are reported as missing or mismatched.
            return set()
        raise refusal(load, failure, opened.path) from failure

    for inner, target in own.items():
        if inner in outcome.values and (inner not in fit.mismatched or inner in outcome.load.state):
            fit.sources[target] = outcome.values[inner]
            fit.mismatched.pop(inner, None)
        elif outcome.values.keys().isdisjoint(target.names):
            fit.sources.pop(target, None)
    taken = {inner: entry for inner, entry in strays.items() if inner not in outcome.unexpected}
    refuse_unscaled(_as_if_placed(taken, own), fit.translation.entries, str(opened.path))
    fit.consumed |= {entry.name for entry in taken.values()}
    fit.unexpected += [inner for inner in outcome.unexpected if inner not in strays]
    fit.hooked.append(outcome.load)
    fit.warnings += outcome.warnings
    return own.keys() - set(outcome.missing)


def _as_if_placed(taken: dict[str, Entry], own: dict[str, Target]) -> list[tuple[Target, Entry]]:
    """Where a hook put a tensor is not known, so it is held against the module's first weight."""
    weights = [target for target in own.values() if isinstance(target.value, nn.Parameter)]
    return [(target, entry) for target in weights[:1] for entry in taken.values()]


def _saved_metadata(name: str, match: Match, opened: OpenedCheckpoint) -> dict[str, object]:
    """The `_metadata` of a module and of those inside it, by the model's names."""
    root, added, own = (without_wrappers(one, WRAPPERS_AND_DDP) for one in (match.root, match.added, parts_of(name)))
    metadata: dict[str, object] = {}
    for key, value in opened.contents.module_metadata.items():
        saved = without_wrappers(parts_of(".".join(key)), WRAPPERS_AND_DDP)
        if saved[: len(root)] == root and (inner := (*added, *saved[len(root) :]))[: len(own)] == own:
            metadata[".".join((*parts_of(name), *inner[len(own) :]))] = value
    return metadata if name in metadata else {}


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
