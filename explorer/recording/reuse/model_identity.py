"""Whether the model is what a cached pass ran: its weights, attributes, hooks and the user's code."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from explorer.base.errors import ExplorerError
from explorer.base.hashing import Fingerprint, Hashed, Walk, array_digest, digest
from explorer.data.batch import Batch
from explorer.data.seeding import seeded
from explorer.modules.offloading import offloaded_tensors
from explorer.recording.layer_recorder import Recording
from explorer.recording.reuse.hook_effects import HookWatcher
from explorer.recording.runner import Runner
from explorer.recording.survey.axes import alike
from explorer.recording.survey.probing import Survey


class ModelIdentity:
    """`watcher` has seen the model run. `use` runs it once more, which shows the attributes that every run changes."""

    def __init__(self, runner: Runner, watcher: HookWatcher, use: Callable[[], object]) -> None:
        self._watcher_hooks, self._observers = watcher.hooks, watcher.observers()
        self._hashed: Hashed = {}
        before = self._walk(runner)
        use()
        fingerprint = Fingerprint.between(before, self._walk(runner))
        self._weights = weights_digest(runner.model, self._hashed)
        self._states = {path: {text} for path, text in fingerprint.parts.items()}
        self.unhashable = fingerprint.unhashable
        self.key = digest(fingerprint.digest, self._weights)

    def check_weights(self, runner: Runner) -> None:
        self._hashed = {}
        if weights_digest(runner.model, self._hashed) != self._weights:
            raise _changed_model("weights")

    def check_other_state(self, runner: Runner, probe: Batch) -> None:
        """Call it after `check_weights` and a run, which sets whatever the model sets up on first use."""
        watcher = HookWatcher(runner.model)
        if watcher.hooks != self._watcher_hooks:
            with runner.evaluating(), watcher.watching():
                runner.run(probe)
            self._watcher_hooks, self._observers = watcher.hooks, watcher.observers()
        for path, text in self._walk(runner).parts.items():
            if path in self._states and text not in self._states[path]:
                raise _changed_model(f"code, hooks or settings, at {readable(path)},")

    def end_pass(self, runner: Runner) -> None:
        """What our own pass changed, such as a table of positions that grew, is no change of model."""
        for path, text in self._walk(runner).parts.items():
            if path in self._states:
                self._states[path].add(text)
        self.release_tensors()

    def release_tensors(self) -> None:
        """Stop holding the tensors that have been hashed."""
        self._hashed = {}

    def _walk(self, runner: Runner) -> Walk:
        registry: Any = nn.modules.module
        everywhere = [*registry._global_forward_pre_hooks.values(), *registry._global_forward_hooks.values()]
        parts = {"model": runner.model, "forward": runner.forward, "hooks": runner.transfer_hooks.hooks}
        if runner.text.tokenizer is not None:
            parts["tokenizer"] = runner.text.tokenizer
        return Walk(
            parts | {"global hooks": everywhere}, hashed=self._hashed, files=True, ignored_hooks=self._observers
        )


def check_same_values(survey: Survey, trial: Recording) -> None:
    """Catches a change that no hash can reach, if it shows on the probe."""
    for name, now in trial.sampled.items():
        if not alike(survey.probed[name].sample_values, now, survey.tolerance):
            raise _changed_model(f"output at layer {name!r}")


def function_fingerprint(functions: Any, use: Callable[[], Any]) -> Fingerprint:
    """Of the user's functions and of what `use` gets from them. The pass reports their errors."""
    hashed = Hashed()
    before, result = Walk(functions, hashed=hashed, files=True), None
    with contextlib.suppress(Exception), seeded(0), torch.no_grad():
        result = use()
    found = Fingerprint.between(before, Walk(functions, hashed=hashed, files=True))
    return Fingerprint(found.parts | {"result": digest(result)}, found.unhashable)


def weights_digest(model: nn.Module, hashed: Hashed) -> str:
    """Parameters and saved buffers. The other buffers are caches, which a pass may fill."""
    buffers = [
        buffer
        for module in model.modules()
        for name, buffer in module.named_buffers(recurse=False)
        if name not in getattr(module, "_non_persistent_buffers_set", ())
    ]
    offloaded = [array_digest(tensor.read()) for tensor in offloaded_tensors(model)]  # One in memory at a time.
    return digest(list(model.parameters()), buffers, *offloaded, hashed=hashed)


def readable(path: str) -> str:
    """A walk's path as the user would write it."""
    return ".".join(
        part for part in path.split("/") if part not in ("", "_modules", "_buffers", "_parameters", "class")
    )


def _changed_model(what: str) -> ExplorerError:
    return ExplorerError(
        f"the model's {what} changed after this session captured its rows, so new rows would not match them. "
        "Call session.refresh() to capture anew."
    )
