"""Which model a session runs: the user's own, or a private copy that holds one checkpoint at a time."""

import copy
import functools
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from explorer.base.errors import CheckpointError, ExplorerError
from explorer.base.notes import Note, announce
from explorer.base.wording import counted, some
from explorer.checkpoints import Checkpoint, Report
from explorer.checkpoints.loading import load_into
from explorer.modules.fsdp import is_sharded
from explorer.modules.offloading import dispatch_hooks, offloaded_tensors, undispatch_copy
from explorer.modules.wrappers import check_model, outermost, unwrap
from explorer.recording.runner import Forward, Runner, refuse_lazy_layers


class Weights:
    def __init__(
        self,
        model: nn.Module,
        forward: Forward | None,
        device: Any,
        checkpoints: Mapping[str, Checkpoint],
        data_module: Any,
        tokenizer: Any,
    ) -> None:
        self._model = _checked(model, has_checkpoint=bool(checkpoints))
        self._runner = functools.partial(Runner, forward=forward, data_module=data_module, tokenizer=tokenizer)
        self.reports: dict[str | None, Report] = {}
        self.checkpoints = checkpoints
        self._may_choose = device is None
        self._device = None if device is None else _usable(device)
        if device is None and checkpoints:
            # A model that had to be split or offloaded would not fit on one GPU.
            self._device = torch.device("cpu" if dispatch_hooks(model) else _best_device())
        self._copy: tuple[str | None, Runner] | None = None

    def runner(self, checkpoint: str | None) -> Runner:
        if self._copy is not None and self._copy[0] == checkpoint:
            return self._copy[1]
        if checkpoint is None:
            own = self._runner(self._model)
            if self._device in (None, own.device):
                return own
        self._copy = None  # Freed before the next one is made.
        model = _private_copy(self._model)
        if checkpoint is not None:
            spec = self.checkpoints[checkpoint]
            self.reports[checkpoint] = load_into(model, spec)
            if on_meta := _on_meta(model):
                raise CheckpointError(
                    f"{spec.path} has no values for {on_meta!r}. Build the model off the meta device."
                )
        self._place(model)
        runner = self._runner(model, device=self._device, original=self._model)
        self._copy = checkpoint, runner
        return runner

    def release(self) -> None:
        """Free the private copy. `runner` makes it again."""
        self._copy = None

    def _place(self, model: nn.Module) -> None:
        try:
            if self._device is not None:
                self._device = torch.empty(0, device=self._device).device  # "cuda" becomes "cuda:0".
            model.to(self._device)
        except RuntimeError as error:
            if "out of memory" not in str(error):  # MPS has no class for this error.
                raise
            model.cpu()  # Or the traceback would hold on to the part that did fit.
            problem = f"copy of the model does not fit in the free memory of {self._device}"
            if not self._may_choose:
                raise ExplorerError(f'the session\'s {problem}. Free some, or pass device="cpu".') from None
            self._device = torch.device("cpu")
            advice = 'Free some for a faster capture, or pass device="cpu".'
            announce([Note(f"The session's {problem}, so it runs on the CPU. {advice}", warning=True)])


def load_note(checkpoint: str | None, report: Report | None) -> list[Note]:
    """What a load with strict=False left out, and any other doubt about it."""
    if report is None:
        return []
    unfilled, sentences = [*report.missing, *report.mismatched], []
    if unfilled:
        sentences.append(
            f"Checkpoint {checkpoint} left {counted(len(unfilled), 'tensor')} of the model unfilled: {some(unfilled)}. "
            "They keep the values that the model was built with."
        )
    if report.unexpected:
        left = f"{counted(len(report.unexpected), 'tensor')} of checkpoint {checkpoint}"
        sentences.append(f"The model has no place for {left}: {some(report.unexpected)}.")
    skipped = [Note(f"{' '.join(sentences)} See session.load_report.", warning=True)] if sentences else []
    return skipped + [Note(text, warning=True) for text in report.warnings]


def _checked(model: Any, *, has_checkpoint: bool) -> nn.Module:
    check_model(model)
    if is_sharded(model):
        raise ExplorerError(
            "this model is sharded by FSDP or DeepSpeed, so one process cannot run it. Call "
            "explorer.capture(model, data, folder) on every rank and open the folder with Session.open, or give "
            "Session a new, unwrapped model and checkpoint=."
        )
    refuse_lazy_layers(model)
    if not has_checkpoint and (on_meta := _on_meta(model)):
        raise ExplorerError(f"the model has no weights: {on_meta!r} is on the meta device. Pass checkpoint=.")
    return unwrap(model)


def _on_meta(model: nn.Module) -> str | None:
    offloaded = {tensor.name for tensor in offloaded_tensors(model)}
    tensors = (*model.named_parameters(), *model.named_buffers())
    return next((name for name, tensor in tensors if tensor.is_meta and name not in offloaded), None)


def _best_device() -> str:
    return "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"


def _usable(device: Any) -> torch.device:
    try:
        probe = torch.zeros(1, device=device)
        probe.cpu()
    except Exception as error:
        why = str(error).partition("\n")[0]
        raise ExplorerError(f'cannot use device={device!r} ({why}). Pass device="cpu", or leave it out.') from None
    return probe.device


def _private_copy(model: nn.Module) -> nn.Module:
    # Seeding deepcopy's memo keeps gradients out of the copy, and gets past the tensors that weight_norm leaves.
    memo: dict[int, Any] = dict.fromkeys(map(id, dispatch_hooks(model)))
    offloaded = list(offloaded_tensors(model))
    for tensor in offloaded:
        values, like = tensor.read().clone(), tensor.placeholder
        memo[id(like)] = nn.Parameter(values, like.requires_grad) if isinstance(like, nn.Parameter) else values
    for module in model.modules():
        for parameter in module.parameters(recurse=False):
            if type(parameter) is nn.Parameter and id(parameter) not in memo:
                values = parameter.detach().to("meta" if parameter.is_meta else "cpu", copy=True)
                memo[id(parameter)] = nn.Parameter(values, parameter.requires_grad)
        memo |= {id(v): v.detach().clone() for v in vars(module).values() if isinstance(v, Tensor) and not v.is_leaf}
        memo |= {
            id(v): None for name in ("_trainer", "_compiled_call_impl") if (v := vars(module).get(name)) is not None
        }
    try:
        private = copy.deepcopy(model, memo)
    except Exception as error:
        raise ExplorerError(
            f"cannot make a private copy of the model ({type(error).__name__}: {error}). Load the weights into it with "
            "explorer.load_checkpoint(model, path), and leave out checkpoint= and device=."
        ) from error
    undispatch_copy(private)
    if offloaded:  # Offloading gives each name of a tied weight a placeholder of its own.
        for _, inner in outermost(private, lambda module: hasattr(type(module), "tie_weights")):
            inner.tie_weights()  # type: ignore[operator]
    return private
