"""Running the user's model on a batch, and leaving it as it was found."""

import dataclasses
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from PIL import Image
from torch import Tensor, nn
from torch.overrides import BaseTorchFunctionMode, TorchFunctionMode

from explorer.base.cleanup import Cleanup
from explorer.base.errors import DataError, ExplorerError
from explorer.data.batch import Batch
from explorer.data.batch_roles import Optionals, Signature, arguments, find_optionals, main_input
from explorer.data.seeding import seeded
from explorer.data.texts import texts_of_batch
from explorer.modules.fsdp import is_sharded
from explorer.modules.offloading import execution_device
from explorer.modules.trees import describe, first_tensor, map_leaves, to_device
from explorer.modules.wrappers import compiled_child, named_layers, unwrap
from explorer.recording.text_input import TextInput, decoder_start_token
from explorer.recording.transfer_hooks import TransferHooks

T = TypeVar("T")
Forward = Callable[[Any, Any], Any]
_NEEDS_TOKENIZER = "The data is text: pass the model's tokenizer as tokenizer= (--tokenizer in %explore)."


@dataclasses.dataclass(frozen=True)
class Calling:
    """How a batch becomes the model's arguments, where the user gave no `forward`."""

    optionals: Optionals = dataclasses.field(default_factory=dict)
    decoder_start: int | None = None
    """The one token that an encoder-decoder's decoder is given, where it fails without any."""


class Runner:
    """`original` is the user's model, where `model` is a private copy of it.

    `network` names the child to call, for a model that has no `forward` of its own.
    """

    def __init__(
        self,
        model: nn.Module,
        forward: Forward | None = None,
        device: torch.device | None = None,
        *,
        original: nn.Module | None = None,
        data_module: Any = None,
        network: str = "",
        tokenizer: Any = None,
    ) -> None:
        self.model = unwrap(model)
        self.original = original
        self.forward = forward
        self.layers = named_layers(self.model)
        self.signature = Signature.of(self.layers[network].forward)
        self.text = TextInput(self.layers[network], tokenizer)
        self.calling = Calling()
        self.transfer_hooks = TransferHooks(self.layers[""], data_module)
        tensors = [*self.model.parameters(), *self.model.buffers()]
        self.device = device or execution_device(self.model) or (tensors[0].device if tensors else torch.device("cpu"))
        self._dtype = next((t.dtype for t in tensors if t.is_floating_point()), torch.get_default_dtype())
        self.sharded, self._network = is_sharded(self.model), network

    def evaluating(self) -> Cleanup:
        """For `with`: eval mode with no gradients, compiling or fused paths. All is put back, whatever happens."""

        def change(cleanup: Cleanup) -> None:
            cleanup.enter(seeded(0, self.device))
            cleanup.enter(torch.inference_mode(False))
            cleanup.enter(torch.no_grad())
            _turn_off_fused_paths(self.model, cleanup)
            if any(isinstance(module, nn.RNNBase) for module in self.model.modules()):
                cleanup.enter(_LengthsOnCpu())
            if not self.sharded:  # FSDP casts buffers when it first runs, and that must last.
                _keep_buffers(self.model, cleanup)
            _set_eval_mode(self.model, cleanup)

        return Cleanup().start(change)

    def choose_calling(self, sample: Sequence[Batch], probe: Batch) -> None:
        """Give the model every entry of the `transferred` sample that it has a place for, unless it fails on them."""
        if self.forward is not None:
            return
        optionals = {} if self.texts_in(sample[0].content) else find_optionals(sample, self.signature)
        starts = dict.fromkeys([None, decoder_start_token(self.model)])
        ways = [Calling(entries, start) for entries in ([optionals, {}] if optionals else [{}]) for start in starts]
        for self.calling in ways:
            if self.calling is ways[-1] or self.attempt(lambda: [self.run(probe)]) is not None:
                return

    def texts_in(self, content: Any) -> dict[Any, list[str]]:
        """The columns of a batch that are tokenized for the model."""
        return {} if self.forward is not None else self.text.columns(content)

    def attempt(self, work: Callable[[], T]) -> T | None:
        """The result of work on which the model may fairly fail, or None if it does."""
        try:
            return work()
        except DataError:
            return None

    def transferred(self, batch: Batch) -> Batch:
        """The batch as Lightning's batch transfer hooks leave it."""
        return dataclasses.replace(batch, content=self._transfer(batch)) if self.transfer_hooks.hooks else batch

    def run(self, batch: Batch, moved: Callable[[Any], None] | None = None) -> Any:
        """The model's output for a copy of the batch. Seeded, so that a model that samples does so alike each pass."""
        content = self._transfer(batch)
        if moved is not None:
            moved(content)
        try:
            with seeded(_seed(batch), self.device):
                return self._call(self.model, content)
        except ExplorerError:
            raise
        except Exception as error:
            why = str(error).strip().partition("\n")[0]
            raise DataError(
                f"the model failed on the batch {describe(batch.content)} that starts at item {batch.items[0]} "
                f"({type(error).__name__}: {why}). {self._advice(batch, error)}"
            ) from error

    def _call(self, model: nn.Module, content: Any) -> Any:
        if self.forward is not None:
            return self.forward(model, content)
        if texts := self.texts_in(content):
            args, kwargs = self.text.arguments(content, self.signature, self.device)
        else:
            args, kwargs = map_leaves(self._cast, arguments(content, self.signature, self.calling.optionals))
        if self.calling.decoder_start is not None and (inputs := first_tensor([args, kwargs])) is not None:
            kwargs["decoder_input_ids"] = torch.full((len(inputs), 1), self.calling.decoder_start, device=self.device)
        output = (model.get_submodule(self._network) if self._network else model)(*args, **kwargs)
        return self.text.sentence_embedding(output) if texts and self.text.embeds_sentences else output

    def _transfer(self, batch: Batch) -> Any:
        try:
            return self._move(batch)
        except Exception as error:
            raise DataError(
                f"a batch transfer hook, or the move to {self.device}, failed on the batch that starts at item "
                f"{batch.items[0]} ({type(error).__name__}: {error}). The data must give batches like the "
                "validation loader's."
            ) from error

    def _move(self, batch: Batch) -> Any:
        if not self.transfer_hooks.hooks:
            return to_device(batch.content, self.device, copy=True)
        with seeded(_seed(batch) + 1, self.device):
            return self.transfer_hooks(batch.content, self.device)

    def _advice(self, batch: Batch, error: Exception) -> str:
        inputs = main_input(batch.content)
        if isinstance(error, torch.cuda.OutOfMemoryError):
            return "Pass a smaller batch_size=, or another device=."
        if batch.number > 0:
            return "Earlier batches ran, so check those items, or pass another batch_size=."
        if self.texts_in(batch.content):
            return "Check that the tokenizer is the model's own. If the model takes no padding, pass batch_size=1."
        if self.forward is None and texts_of_batch(batch.content, len(batch)) and not isinstance(inputs, Tensor):
            return _NEEDS_TOKENIZER
        if isinstance(inputs, list) and isinstance(inputs[0], Image.Image):
            return "The data set gives PIL images: give it a transform that makes tensors."
        if self.forward is None and isinstance(inputs, Tensor) and inputs.dtype == torch.uint8:
            return "The data is bytes: scale it as in training, in the data set or in forward=."
        fix = "Check forward=." if self.forward else "If it takes another input, pass forward=lambda model, batch: ..."
        return f"{fix} It must accept a batch of any size."

    def _cast(self, leaf: Any) -> Any:
        return leaf.to(self._dtype) if isinstance(leaf, Tensor) and leaf.is_floating_point() else leaf


class _LengthsOnCpu(TorchFunctionMode):
    """`pack_padded_sequence` takes its lengths on the CPU, where a training loop leaves them. We move the whole batch.

    They go back for that call alone, since a model that makes a mask of them wants them on its device.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch._pack_padded_sequence:
            args = args[0], args[1].cpu(), *args[2:]
        return func(*args, **kwargs or {})


def has_lazy_layers(model: nn.Module) -> bool:
    return any(map(nn.parameter.is_lazy, (*model.parameters(), *model.buffers())))


def refuse_lazy_layers(model: nn.Module) -> None:
    if has_lazy_layers(model):
        raise ExplorerError("the model has lazy layers with no weights yet. Run one batch through it first.")


def _seed(batch: Batch) -> int:
    """It differs between the parts of a batch too, so that items that are run alone do not share their noise."""
    return 2**31 + 2 * (batch.number + int(batch.items[0]) * 65_537)


def _set_eval_mode(model: nn.Module, cleanup: Cleanup) -> None:
    modes = {module: module.training for module in model.modules()}
    trained = {parameter: parameter.requires_grad for parameter in model.parameters()}

    def call_train() -> None:
        """Some modules merge or freeze weights there."""
        model.train(modes[model])
        for module, mode in modes.items():
            if module.training != mode:
                module.train(mode)

    def set_flags() -> None:
        for module, mode in modes.items():
            module.training = mode
        for parameter, flag in trained.items():
            if parameter.requires_grad != flag:
                parameter.requires_grad_(flag)

    cleanup.add(set_flags)
    cleanup.add(call_train)
    model.eval()


def _keep_buffers(model: nn.Module, cleanup: Cleanup) -> None:
    """Undo what counters, queues and observers do to their buffers even in eval mode."""

    def restore(module: nn.Module, name: str, buffer: Tensor, values: Tensor) -> None:
        now = getattr(module, name, None)
        # A table that grew, such as rotary angles, goes with attributes that say so, and stays.
        if now is not None and now.shape == values.shape:
            if now is not buffer:
                setattr(module, name, buffer)
            if not torch.equal(buffer, values):
                buffer.copy_(values)

    for module in model.modules():
        for name, buffer in module.named_buffers(recurse=False):
            if buffer.layout == torch.strided and not buffer.is_inference() and not buffer.is_meta:
                cleanup.add(restore, module, name, buffer, buffer.clone())


def _turn_off_fused_paths(model: nn.Module, cleanup: Cleanup) -> None:
    """Fused transformer layers and compiled graphs skip hooks."""
    if attention := getattr(torch.backends, "mha", None):
        cleanup.add(attention.set_fastpath_enabled, attention.get_fastpath_enabled())
        attention.set_fastpath_enabled(False)
    else:  # Before torch 2.2 there is no switch, but the fused path gives way to any function mode.
        cleanup.enter(BaseTorchFunctionMode())
    if not hasattr(torch.compiler, "set_stance"):  # Before torch 2.6.
        for module in model.modules():
            if (inner := compiled_child(module)) is not None:
                cleanup.add(setattr, module, "forward", module.forward)
                module.forward = inner.__call__
    elif "torch._dynamo" in sys.modules:
        cleanup.enter(torch.compiler.set_stance("force_eager"))
