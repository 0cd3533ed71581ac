"""The processes that train one model together."""

from typing import Any, Literal, TypeVar

import torch
import torch.distributed as dist

from explorer.base.errors import ExplorerError

T = TypeVar("T")


class Ranks:
    """A process group, or this process alone. Every member must make the same calls in the same order."""

    def __init__(self, group: "dist.ProcessGroup | Literal['local'] | None") -> None:
        if isinstance(group, str) and group != "local":
            raise ExplorerError(f"group={group!r} is unknown. Pass a process group, 'local' or None.")
        self._alone = group == "local"
        self._group = None if isinstance(group, str) else group

    @property
    def size(self) -> int:
        if self._alone or not (dist.is_available() and dist.is_initialized()):
            return 1
        return dist.get_world_size(self._group)

    @property
    def is_first(self) -> bool:
        return self.size == 1 or dist.get_rank(self._group) == 0

    def most(self, number: int) -> int:
        if self.size == 1:
            return number
        device = "cpu" if "gloo" in dist.get_backend(self._group) else "cuda"
        vote = torch.tensor([number], device=device)
        dist.all_reduce(vote, dist.ReduceOp.MAX, group=self._group)
        return int(vote.item())

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value, group=self._group)
        return values
