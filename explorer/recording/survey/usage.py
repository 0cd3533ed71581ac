"""Which tensors a forward pass really computes with."""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

from explorer.modules.trees import leaves


class UsageWatcher(TorchFunctionMode):
    """`used` collects the names of the watched tensors that an operation is given. Reading a shape is no use."""

    def __init__(self) -> None:
        super().__init__()
        self.used: set[Any] = set()
        self._watched: dict[int, tuple[Any, Tensor]] = {}

    def watch(self, name: Any, tree: Any) -> None:
        self._watched |= {id(leaf): (name, leaf) for leaf in leaves(tree) if isinstance(leaf, Tensor)}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if getattr(func, "__name__", "") not in ("__get__", "size", "__len__"):
            self.used.update(self._watched[id(leaf)][0] for leaf in leaves([args, kwargs]) if id(leaf) in self._watched)
        return func(*args, **(kwargs or {}))
