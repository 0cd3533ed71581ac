"""Running the user's model on a batch, and leaving it as it was found."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from explorer.data.feed import Batch
from explorer.data.roles import Signature, arguments
from explorer.data.seeding import seeded
from explorer.data.tree import describe, map_leaves, to_device
from explorer.errors import DataError, ExplorerError
from explorer.recording.names import is_sharded, named_layers, unwrap

Forward = Callable[[Any, Any], Any]


class Runner:
    def __init__(self, model: nn.Module, forward: Forward | None = None, device: torch.device | None = None) -> None:
        self.model = unwrap(model)
        self.forward = forward
        self.layers = named_layers(self.model)
        self.signature = Signature.of(self.layers[""].forward)
        tensors = [*self.model.parameters(), *self.model.buffers()]
        self.device = device or (tensors[0].device if tensors else torch.device("cpu"))
        self._dtype = next((t.dtype for t in tensors if t.is_floating_point()), torch.get_default_dtype())
        self._sharded = is_sharded(self.model)

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        """Eval mode with no gradients, compiling or fused paths. Modes and buffers are put back, whatever happens."""
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.no_grad())
            stack.enter_context(_unfused())
            if not self._sharded:  # FSDP casts buffers when it first runs, and that must last.
                stack.enter_context(_keeping_buffers(self.model))
            stack.enter_context(_eval_mode(self.model))
            yield

    def run(self, batch: Batch) -> Any:
        """The model's output. Seeded by batch, so that a model that samples gives the same rows on every pass."""
        content = to_device(batch.content, self.device)
        try:
            with seeded(2**31 + batch.number, self.device):
                if self.forward is not None:
                    return self.forward(self.model, content)
                args, kwargs = map_leaves(self._cast, arguments(content, self.signature))
                return self.model(*args, **kwargs)
        except ExplorerError:
            raise
        except Exception as error:
            advice = (
                "Check forward=" if self.forward else "If it needs another input, pass forward=lambda model, batch: ..."
            )
            if isinstance(error, torch.cuda.OutOfMemoryError):
                advice = "Pass a smaller batch_size=, or another device="
            raise DataError(
                f"the model failed on the batch {describe(batch.content)} that starts at item {batch.items[0]} "
                f"({type(error).__name__}: {error}). {advice}"
            ) from error

    def _cast(self, leaf: Any) -> Any:
        return leaf.to(self._dtype) if isinstance(leaf, Tensor) and leaf.is_floating_point() else leaf


@contextlib.contextmanager
def _eval_mode(model: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    trained = {parameter: parameter.requires_grad for parameter in model.parameters()}
    try:
        model.eval()
        yield
    finally:
        # Through train(), since some modules merge or freeze weights there; then each flag as it was.
        model.train(modes[model])
        for module, mode in modes.items():
            if module.training != mode:
                module.train(mode)
        for module, mode in modes.items():
            module.training = mode
        for parameter, flag in trained.items():
            if parameter.requires_grad != flag:
                parameter.requires_grad_(flag)


@contextlib.contextmanager
def _keeping_buffers(model: nn.Module) -> Iterator[None]:
    """Undo what counters, queues and observers do to their buffers even in eval mode."""
    saved = [
        (module, name, buffer, buffer.clone())
        for module in model.modules()
        for name, buffer in module.named_buffers(recurse=False)
        if buffer.layout == torch.strided and not buffer.is_inference()
    ]
    try:
        yield
    finally:
        for module, name, buffer, values in saved:
            now = getattr(module, name, None)
            # A table that grew, such as rotary angles, goes with attributes that say so, and stays.
            if now is not None and now.shape == values.shape:
                if now is not buffer:
                    setattr(module, name, buffer)
                if not torch.equal(buffer, values):
                    buffer.copy_(values)


@contextlib.contextmanager
def _unfused() -> Iterator[None]:
    """Turn off the paths that skip hooks: fused transformer layers and compiled graphs."""
    with contextlib.ExitStack() as stack:
        if attention := getattr(torch.backends, "mha", None):
            stack.callback(attention.set_fastpath_enabled, attention.get_fastpath_enabled())
            attention.set_fastpath_enabled(False)
        if "torch._dynamo" in sys.modules and hasattr(torch.compiler, "set_stance"):
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        yield
