"""How ranks talk. A capture has a gloo group of its own, in which an error on one rank ends the call on all."""

import contextlib
import os
import uuid
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any, Literal, TypeAlias, TypeVar, cast

import torch
import torch.distributed as dist

from explorer.base import errors
from explorer.base.errors import ExplorerError

T = TypeVar("T")
Group: TypeAlias = "dist.ProcessGroup | Literal['local'] | None"
"""None is the default group, if there is one, and "local" is this process alone."""


class FatalCaptureError(ExplorerError):
    """A rank failed inside a sharded forward pass, or was lost. The ranks are out of step, and cannot go on."""


class Ranks:
    """The ranks of a group. Every rank makes the same calls in the same order.

    Under NCCL they talk through the GPU that `model` is on, since a script need not have made that the current one.
    """

    def __init__(self, group: Group = "local", model: torch.nn.Module | None = None) -> None:
        if isinstance(group, str) and group != "local":
            raise ExplorerError(f"group={group!r} is unknown. Pass a process group, 'local' or None.")
        self._group: Any = group
        self._model = model

    @property
    def size(self) -> int:
        return 1 if self._group == "local" or not _has_default_group() else dist.get_world_size(self._group)

    @property
    def rank(self) -> int:
        return 0 if self.size == 1 else dist.get_rank(self._group)

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """If the block fails on any rank, raise its error on all. So it must not hold other calls of this class."""
        failure = None
        try:
            yield
        except FatalCaptureError:
            raise
        except Exception as error:
            failure = error
        if not self.any(failure is not None):
            return
        reports = self.all_gather(None if failure is None else _report(failure))
        if failure is not None:
            raise failure
        rank, (kind, message) = next((rank, report) for rank, report in enumerate(reports) if report)
        raise kind(f"on rank {rank}: {message}")

    def any(self, mine: bool) -> bool:
        """Whether it is true on some rank."""
        return bool(self.maximum(int(mine)))

    def maximum(self, mine: int) -> int:
        if self.size == 1:
            return mine
        number = torch.tensor([mine], device=self._device())
        self._call(dist.all_reduce, number, dist.ReduceOp.MAX)
        return int(number)

    def all_gather(self, mine: T) -> list[T]:
        """Every rank's value, on every rank."""
        values = [mine] * self.size
        self._call(dist.all_gather_object, values, mine)
        return values

    def gather(self, mine: T) -> list[T]:
        """Every rank's value on rank 0, and nothing on the others."""
        values = [mine] * self.size
        if self.rank != 0:
            self._call(dist.gather_object, mine, None)
            return []
        self._call(dist.gather_object, None, values)
        return [mine, *values[1:]]

    def broadcast(self, mine: T) -> T:
        """Rank 0's value, on every rank."""
        values = [mine]
        self._call(dist.broadcast_object_list, values)
        return values[0]

    def _call(self, collective: Callable[..., Any], *args: Any) -> None:
        if self.size > 1:
            device = self._device()
            # torch sends objects through the current GPU.
            with torch.cuda.device(device) if device.type == "cuda" else contextlib.nullcontext():
                collective(*args, group=self._group)

    def _device(self) -> torch.device:
        # Not from the backend's name, which is "undefined" where torch chose it.
        served = (self._group or dist.group.WORLD)._device_types  # type: ignore[union-attr]
        if not served or torch.device("cpu") in served:
            return torch.device("cpu")
        weights = () if self._model is None else self._model.parameters()
        return next((weight.device for weight in weights if weight.device.type == served[0].type), served[0])


class _CaptureRanks(Ranks):
    """In a group that was made for one capture."""

    def close(self) -> None:
        """Also wakes any rank that is waiting for this one, since the sockets go with the last reference."""
        dist.destroy_process_group(self._group)
        self._group = "local"

    def _call(self, collective: Callable[..., Any], *args: Any) -> None:
        try:
            return super()._call(collective, *args)
        except RuntimeError as error:
            why = str(error)
        # Outside the handler, whose traceback would keep the group, and so its sockets, alive.
        raise FatalCaptureError(f"another rank died, hung or left the capture ({why})")


@contextlib.contextmanager
def joined_ranks() -> Iterator[Ranks]:
    """All the ranks of the default group. A side group carries CPU data under NCCL too, and disturbs no training."""
    if not _has_default_group():
        if "TORCHELASTIC_RUN_ID" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1":
            raise ExplorerError(
                "torchrun started several ranks, but they have no process group, so each would capture all the rows. "
                "Call torch.distributed.init_process_group() first."
            )
        yield Ranks()
        return
    try:
        ranks = _CaptureRanks(cast(Group, dist.new_group(backend="gloo", timeout=_default_timeout())))
    except RuntimeError as error:
        raise FatalCaptureError(
            f"the ranks did not meet for the capture ({error}). Call it on every rank. "
            "If they cannot reach each other, set GLOO_SOCKET_IFNAME to the network that joins them."
        ) from error
    try:
        key = f"explorer/{ranks.broadcast(uuid.uuid4().hex)}"
        try:
            yield ranks
        except FatalCaptureError as error:
            cause = _first_cause(key, f"on rank {ranks.rank}: {error}")
            raise FatalCaptureError(f"the capture stopped, and the ranks are out of step. First, {cause}") from error
    finally:
        ranks.close()


def _has_default_group() -> bool:
    return dist.is_available() and dist.is_initialized()


def _report(error: Exception) -> tuple[type[ExplorerError], str]:
    """What other ranks can raise. Any other exception may not survive pickling."""
    kind = next((kind for kind in type(error).__mro__ if kind.__module__ == errors.__name__), None)
    return (kind, str(error)) if kind else (ExplorerError, f"{type(error).__name__}: {error}")


def _first_cause(key: str, mine: str) -> str:
    """The ranks that merely time out learn the real cause from the store, where the first to fail left it."""
    try:
        return dist.distributed_c10d._get_default_store().compare_set(key, "", mine).decode()
    except RuntimeError:  # The store went with its rank.
        return mine


def _default_timeout() -> timedelta:
    """The default group's, which a new group does not inherit and torch has no public way to read."""
    world: Any = dist.group.WORLD
    with contextlib.suppress(AttributeError, IndexError, RuntimeError):
        return world._get_backend(world._device_types[0]).options._timeout
    return dist.default_pg_timeout
