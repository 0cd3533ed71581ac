"""Put a checkpoint's weights into a model, or into a dict."""

import copy
import dataclasses
import enum
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from explorer.base.errors import CheckpointError
from explorer.base.notes import Note, announce
from explorer.base.wording import some
from explorer.checkpoints.files import Reader
from explorer.checkpoints.fitting import Fit
from explorer.checkpoints.load_hooks import HookedLoad, HookFailure
from explorer.checkpoints.options import Checkpoint
from explorer.checkpoints.planning import open_for, plan_load, plan_read
from explorer.checkpoints.renaming import Rename
from explorer.checkpoints.report import Report
from explorer.checkpoints.targets import Target, transient_buffers
from explorer.checkpoints.tensors import LazyTensor
from explorer.modules.wrappers import check_model


class _Unset(enum.Enum):
    """An option that was not passed. None cannot mean that, since `key=None` overrides a `Checkpoint`'s key."""

    UNSET = enum.auto()

    def __repr__(self) -> str:
        return "<unset>"


def load_checkpoint(
    model: nn.Module,
    path: Any,
    *,
    key: str | _Unset | None = _Unset.UNSET,
    rename: Rename | _Unset | None = _Unset.UNSET,
    strict: bool | _Unset = _Unset.UNSET,
    allow_pickle: bool | _Unset = _Unset.UNSET,
) -> Report:
    """Load a checkpoint of any layout into a model, in one process.

        report = explorer.load_checkpoint(model, "runs/epoch=3.ckpt")

    Everything is checked before the model changes. An option that is passed overrides a `Checkpoint`'s.

    Args:
        model: An unsharded `torch.nn.Module`. It keeps its dtypes and devices; meta tensors come to the CPU.
        path: A file, a folder, any one rank's file, a glob or a `Checkpoint`.
        key: Which of several sets of weights to take, such as "ema". It may leave out leading parts.
        rename: A dict of prefixes to replace, or a function from a name to a new name. None drops a tensor.
        strict: If False, load what fits and report the rest. True by default.
        allow_pickle: Whether a file that holds a whole pickled module may run its code. False by default.

    Returns:
        A report to print. Among its fields are `loaded`, `renamed`, `cast`, `missing`, `mismatched` and `unexpected`.
    """
    options = _options(path, key=key, rename=rename, strict=strict, allow_pickle=allow_pickle)
    report = load_into(model, options)
    announce(Note(text, warning=True) for text in report.warnings)
    return report


def load_into(model: nn.Module, options: Checkpoint) -> Report:
    """`load_checkpoint`, for a caller that passes the report's warnings on itself."""
    check_model(model)
    fit, report = plan_load(open_for(model, options), model, options)
    report = _account_for_meta_tensors(model, fit, report, options.strict)
    hooked = {target for target in fit.sources for load in fit.hooked if any(map(load.holds, target.names))}
    with Reader() as reader, torch.no_grad():
        for source in fit.sources.values():
            source.verify(reader)
        direct = {target: source for target, source in fit.sources.items() if target.direct}
        fresh = {target: _materialize(target, source, reader) for target, source in direct.items() if _is_meta(target)}
        fresh |= {target: torch.zeros_like(target.value, device="cpu") for target in fit.uncounted if _is_meta(target)}
        reader.check_unchanged()
        indirect = {t: s for t, s in fit.sources.items() if not t.direct and t not in hooked}
        _load_indirect(model, indirect, report.path, reader)
        steps = [
            functools.partial(_fill, t, s, reader) for t, s in direct.items() if t not in fresh and t not in hooked
        ]
        steps += [functools.partial(_replace, model, fresh)]
        steps += [functools.partial(_run_hooked, load, reader) for load in fit.hooked]
        _overwrite(steps, reader)
        _run_post_hooks(model, {module for load in fit.hooked for module in load.module.modules()})
    return report


def read_checkpoint(
    path: Any,
    *,
    model: nn.Module | None = None,
    key: str | _Unset | None = _Unset.UNSET,
    rename: Rename | _Unset | None = _Unset.UNSET,
    allow_pickle: bool | _Unset = _Unset.UNSET,
) -> dict[str, torch.Tensor]:
    """Read a checkpoint of any layout as one full state dict.

        weights = explorer.read_checkpoint("runs/step-400")

    Args:
        path: A file, a folder, any one rank's file, a glob or a `Checkpoint`.
        model: The model whose names to use. Flat layouts need it. It does not change.
        key: Which of several sets of weights to take, such as "ema". It may leave out leading parts.
        rename: A dict of prefixes to replace, or a function from a name to a new name. None drops a tensor.
        allow_pickle: Whether a file that holds a whole pickled module may run its code. False by default.

    Returns:
        Tensors on the CPU, in the dtypes that they were saved in, by name without the envelope or any wrapper's part.
    """
    options = _options(path, key=key, rename=rename, allow_pickle=allow_pickle)
    sources = plan_read(open_for(model, options), model, options)
    with Reader() as reader:
        values = {source: source.read(reader) for source in dict.fromkeys(sources.values())}
    return {name: values[source] for name, source in sources.items()}


def _options(path: Any, **options: Any) -> Checkpoint:
    """Every keyword that was passed overrides a `Checkpoint`'s."""
    checkpoint = path if isinstance(path, Checkpoint) else Checkpoint(path)
    passed = {name: value for name, value in options.items() if value is not _Unset.UNSET}
    return dataclasses.replace(checkpoint, **passed)


def _run_post_hooks(model: nn.Module, told: set[nn.Module]) -> None:
    """Modules that derive something from their weights ask to be told of a load. Children are told first."""
    for module in reversed([module for module in model.modules() if module not in told]):
        for hook in module._load_state_dict_post_hooks.values():
            hook(module, nn.modules.module._IncompatibleKeys([], []))


def _is_meta(target: Target) -> bool:
    return target.direct and target.value.is_meta


def _account_for_meta_tensors(model: nn.Module, fit: Fit, report: Report, strict: bool) -> Report:
    on_meta = tuple(name for name, buffer in transient_buffers(model).items() if buffer.is_meta)
    if on_meta and strict:
        raise CheckpointError(
            f"The model's non-persistent buffers ({some(on_meta)}) are on the meta device, and state dicts leave them "
            "out, so they would have no values. Build the model on the CPU."
        )
    known = {*report.loaded, *report.missing, *report.mismatched, *(t.names[0] for t in fit.uncounted)}
    state = model.state_dict(keep_vars=True)
    empty = tuple(name for name, value in state.items() if getattr(value, "is_meta", False) and name not in known)
    if empty and strict:
        raise CheckpointError(
            f"{report.path} leaves {some(empty)} to the model, which has them on the meta device, so they would have "
            "no values. Build the model with its weights."
        )
    return dataclasses.replace(report, missing=report.missing + on_meta + empty)


def _materialize(target: Target, source: LazyTensor, reader: Reader) -> torch.Tensor:
    like = target.value
    if nn.parameter.is_lazy(like):
        like = torch.empty(source.shape, dtype=like.dtype, device="meta")
    tensor = torch.empty_like(like, device="cpu")
    source.fill(tensor.view(source.shape) if tensor.shape != source.shape else tensor, reader)
    return tensor


def _replace(model: nn.Module, fresh: dict[Target, torch.Tensor]) -> None:
    """Swap meta tensors for real ones, under every name, so that ties hold."""
    new = {
        id(target.value): nn.Parameter(tensor, target.value.requires_grad)
        if isinstance(target.value, nn.Parameter)
        else tensor
        for target, tensor in fresh.items()
    }
    for module in model.modules():
        for name, old in (*module._parameters.items(), *module._buffers.items()):
            if id(old) in new:
                setattr(module, name, new[id(old)])  # Not the dicts: RNNs keep a list of their weights up to date.


def _load_indirect(model: nn.Module, indirect: dict[Target, LazyTensor], path: Path, reader: Reader) -> None:
    """Hand over what only the model knows how to take. This is the one step that can be undone, so it goes first."""
    if not indirect:
        return
    values = {name: source.read(reader) for target, source in indirect.items() for name in target.names}
    reader.check_unchanged()
    before = {name: copy.deepcopy(_detached(target.value)) for target in indirect for name in target.names}
    try:
        model.load_state_dict(values, strict=False)
    except Exception as error:
        model.load_state_dict(before, strict=False)
        raise CheckpointError(
            f"The model refused {some(values)} from {path}, with {error!r}. "
            "Check that this is the model that was trained."
        ) from error


def _detached(value: Any) -> Any:
    return value.detach() if isinstance(value, torch.Tensor) else value


def _overwrite(steps: Sequence[Callable[[], None]], reader: Reader) -> None:
    """Read straight into the model's memory. A first Ctrl-C waits for the end, as there is no copy to go back to."""
    pending: list[Callable[[], None]] = [reader.check_unchanged, *reversed(steps)]
    interrupt = None
    while pending:
        try:
            pending[-1]()
            pending.pop()
        except KeyboardInterrupt as error:
            if interrupt:
                raise
            interrupt = error
        except CheckpointError as error:
            raise CheckpointError(f"{error} The model is now partly overwritten: load it again before use.") from error
    if interrupt:
        raise interrupt


def _run_hooked(load: HookedLoad, reader: Reader) -> None:
    inference = any(not nn.parameter.is_lazy(weight) and weight.is_inference() for weight in load.module.parameters())
    try:
        with torch.inference_mode(inference), torch.no_grad():
            load.run(reader)
    except HookFailure as failure:
        raise CheckpointError(
            f"The loading code of {load.name or 'the model'} worked on trial, and then failed with {failure}."
        ) from failure


def _fill(target: Target, source: LazyTensor, reader: Reader) -> None:
    if nn.parameter.is_lazy(target.value):
        target.value.materialize(source.shape)
    with torch.inference_mode(target.value.is_inference()), torch.no_grad():
        out = target.value.detach()
        if any(stride == 0 and length > 1 for stride, length in zip(out.stride(), out.shape, strict=True)):
            out = target.value.data = out.contiguous()  # An expanded buffer has no room for distinct values.
        source.fill(out if out.shape == source.shape else out.view(source.shape), reader)
        if not out.is_inference():
            torch.autograd.graph.increment_version(out)  # Autograd, and caches keyed on it, must see the change.
