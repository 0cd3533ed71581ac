"""Running a model that may be sharded and in training, and leaving it as it was found."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from explorer.base.errors import DataError, ExplorerError
from explorer.data.batch import Batch
from explorer.modules.fsdp import (
    compute_device,
    inside_root,
    is_dtensor,
    is_fsdp1,
    is_fsdp2,
    lacks_its_wrapper,
    reshard,
)
from explorer.modules.ranks import FatalCaptureError, Ranks
from explorer.modules.wrappers import check_model, unwrap
from explorer.recording.capture_options import CaptureOptions
from explorer.recording.runner import Runner, refuse_lazy_layers

T = TypeVar("T")


class RankRunner(Runner):
    def __init__(self, model: nn.Module, options: CaptureOptions, data_module: Any = None, network: str = "") -> None:
        check_model(model)
        refuse_lazy_layers(model)
        model = unwrap(model)
        if lacks_its_wrapper(model):
            raise ExplorerError(
                "this is the module inside an FSDP wrapper, and only the wrapper can gather its weights. "
                "Pass the wrapper: in Lightning, trainer.strategy.model."
            )
        device, tokenizer = compute_device(model), options.tokenizer
        super().__init__(model, options.forward, device, data_module=data_module, network=network, tokenizer=tokenizer)
        self._broken = self._attempting = False
        self._in_step_with: Ranks | None = None

    def attempt(self, work: Callable[[], T]) -> T | None:
        """Only for work that every rank does alike, so that all of them fail at the same place."""
        self._attempting = True
        try:
            return super().attempt(work)
        finally:
            self._attempting = False

    def run(self, batch: Batch, moved: Callable[[Any], None] | None = None) -> Any:
        if self._in_step_with is not None:
            self._in_step_with.any(True)
        try:
            return super().run(batch, moved)
        except Exception as error:
            if not self.sharded or (self._attempting and isinstance(error, DataError)):
                raise
            # The other ranks are waiting inside the model for this one's shards, where no message can reach them.
            self._broken = True
            raise FatalCaptureError(str(error)) from error

    def in_step(self, ranks: Ranks, idle: Batch, work: Callable[[], T]) -> T:
        """Do work that may run the model any number of times. Every rank calls it.

        A sharded model needs all ranks in each run. So a rank that is done runs `idle` for as long as another is not.
        """
        self._in_step_with, fatal = ranks if self.sharded else None, False
        try:
            return work()
        except BaseException as error:
            fatal = isinstance(error, FatalCaptureError) or not isinstance(error, Exception)
            raise
        finally:
            self._in_step_with = None
            while self.sharded and not fatal and ranks.any(False):
                self.run(idle)

    @contextlib.contextmanager
    def as_on_rank_zero(self, ranks: Ranks) -> Iterator[None]:
        """For the block, give every rank the buffers of rank 0, since BatchNorm's differ between ranks."""
        places = _saved_buffers(self.model)
        theirs = ranks.broadcast({name: buffer.cpu() for name, (_, _, buffer) in places.items() if ranks.rank == 0})
        with ranks.together():
            if theirs.keys() != places.keys():
                raise different_models(f"buffer {min(theirs.keys() ^ places.keys())!r} is not on every rank")
        with contextlib.ExitStack() as stack:
            stack.callback(self._reshard)
            for name, (module, attribute, buffer) in places.items():
                stack.enter_context(_replaced_values(module, attribute, buffer, theirs[name]))
            yield

    def _call(self, model: nn.Module, content: Any) -> Any:
        if (self.forward is not None or self._network) and (is_fsdp1(model) or is_fsdp2(model)):
            return inside_root(super()._call, model, content)
        return super()._call(model, content)

    def _reshard(self) -> None:
        if self.sharded and not self._broken:
            reshard(self.model)


def different_models(how: str) -> ExplorerError:
    return ExplorerError(
        f"the ranks hold different models: {how}. Load the same weights on each, or wrap the model in DDP or FSDP. "
        "Pipeline stages and hand-written tensor parallelism cannot be captured."
    )


def _saved_buffers(model: nn.Module) -> dict[str, tuple[nn.Module, str, Tensor]]:
    """The buffers that a state dict has whole. The others are caches or shards."""
    places = {}
    for name, buffer in model.named_buffers():
        path, _, attribute = name.rpartition(".")
        module = model.get_submodule(path)
        is_whole = not is_dtensor(buffer) and not buffer.is_meta
        if is_whole and attribute not in getattr(module, "_non_persistent_buffers_set", ()):
            places[name] = module, attribute, buffer
    return places


@contextlib.contextmanager
def _replaced_values(module: nn.Module, attribute: str, buffer: Tensor, values: Tensor) -> Iterator[None]:
    """Swap the storage, so that the rank's own values are never written to."""
    own = buffer.data
    with torch.inference_mode(buffer.is_inference()):
        buffer.data = values.to(buffer.device, copy=True)
    try:
        yield
    finally:
        # FSDP casts and moves buffers when it first runs, and that must last.
        with torch.inference_mode(buffer.is_inference()):
            buffer.data = own.to(buffer.device, buffer.dtype)
        if getattr(getattr(module, attribute), "shape", None) == values.shape:
            setattr(module, attribute, buffer)  # A counter may have replaced it.
