"""Running the user's model on a batch, and leaving it as it was found."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from torch.overrides import BaseTorchFunctionMode

from explorer.data.feed import Batch
from explorer.data.roles import Signature, arguments, main_input
from explorer.data.seeding import seeded
from explorer.data.tree import describe, map_leaves, to_device
from explorer.errors import DataError, ExplorerError
from explorer.recording.names import is_sharded, named_layers, unwrap

Forward = Callable[[Any, Any], Any]


class Runner:
    """`original` is the user's model, where `model` is a private copy of it."""

    def __init__(
        self,
        model: nn.Module,
        forward: Forward | None = None,
        device: torch.device | None = None,
        *,
        original: nn.Module | None = None,
    ) -> None:
        self.model = unwrap(model)
        self.original = original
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
            stack.enter_context(_unfused(self.model))
            if not self._sharded:  # FSDP casts buffers when it first runs, and that must last.
                stack.enter_context(_keeping_buffers(self.model))
            stack.enter_context(_eval_mode(self.model))
            yield

    def run(self, batch: Batch, moved: Callable[[Any], None] | None = None) -> Any:
        """The model's output. Seeded by batch, so that a model that samples gives the same rows on every pass."""
        content = to_device(batch.content, self.device)
        if moved is not None:
            moved(content)
        try:
            with seeded(2**31 + batch.number, self.device):
                if self.forward is not None:
                    return self.forward(self.model, content)
                args, kwargs = map_leaves(self._cast, arguments(content, self.signature))
                return self.model(*args, **kwargs)
        except ExplorerError:
            raise
        except Exception as error:
            why = str(error).strip().partition("\n")[0]
            raise DataError(
                f"the model failed on the batch {describe(batch.content)} that starts at item {batch.items[0]} "
                f"({type(error).__name__}: {why}). {self._advice(batch, error)}"
            ) from error

    def _advice(self, batch: Batch, error: Exception) -> str:
        inputs = main_input(batch.content)
        if isinstance(error, torch.cuda.OutOfMemoryError):
            return "Pass a smaller batch_size=, or another device=."
        if batch.number > 0:
            return "Earlier batches ran, so check those items, or pass another batch_size=."
        if isinstance(inputs, list) and isinstance(inputs[0], Image.Image):
            return "The data set gives PIL images: give it a transform that makes tensors."
        if self.forward is None and isinstance(inputs, Tensor) and inputs.dtype == torch.uint8:
            return "The data is bytes: scale it as in training, in the data set or in forward=."
        fix = "Check forward=." if self.forward else "If it takes another input, pass forward=lambda model, batch: ..."
        return f"{fix} It must accept a batch of any size."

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
def _unfused(model: nn.Module) -> Iterator[None]:
    """Turn off the paths that skip hooks: fused transformer layers and compiled graphs."""
    with contextlib.ExitStack() as stack:
        if attention := getattr(torch.backends, "mha", None):
            stack.callback(attention.set_fastpath_enabled, attention.get_fastpath_enabled())
            attention.set_fastpath_enabled(False)
        else:  # Before torch 2.2 there is no switch, but the fused path gives way to any function mode.
            stack.enter_context(BaseTorchFunctionMode())
        if not hasattr(torch.compiler, "set_stance"):  # Before torch 2.6.
            for module in model.modules():
                if "_orig_mod" in module._modules:
                    stack.callback(setattr, module, "forward", module.forward)
                    module.forward = module.get_submodule("_orig_mod").__call__
        elif "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        yield
