"""Which of a forward pass's inputs each tensor was computed from and when, and which are used at all."""

import itertools
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from explorer.modules.trees import leaves


class OriginTracker(TorchFunctionMode):
    """Each marked tensor is one bit, and a tensor's origin is the bits of all those that went into it."""

    def __init__(self) -> None:
        super().__init__()
        self._origins, self._made = WeakTensorKeyDictionary(), WeakTensorKeyDictionary()
        self._bits, self._clock = itertools.count(), itertools.count(1)
        self._watched: dict[int, tuple[Any, Tensor]] = {}
        self.used: set[Any] = set()
        """The names of the watched tensors that an operation was given. Reading a shape is no use."""

    def watch(self, name: Any, tree: Any) -> None:
        self._watched |= {id(leaf): (name, leaf) for leaf in leaves(tree) if isinstance(leaf, Tensor)}

    def mark(self, tensor: Tensor) -> int:
        """Give the tensor a bit of its own, and return that."""
        bit = 1 << next(self._bits)
        self._origins[tensor] = self.of(tensor) | bit
        return bit

    def mark_inputs(self, tree: Any) -> None:
        """Mark the tensors that come from no marked one: ids that `forward=` made, say."""
        for leaf in leaves(tree):
            if isinstance(leaf, Tensor) and not isinstance(leaf, nn.Parameter) and not self.of(leaf):
                self.mark(leaf)

    def of(self, *tensors: Tensor) -> int:
        origin = 0
        for tensor in tensors:
            origin |= self._origins.get(tensor, 0)
        return origin

    def made(self, tensor: Any) -> int:
        """When the tensor was last written, on the clock of `now`. 0 if that was before the pass."""
        return self._made.get(tensor, 0) if isinstance(tensor, Tensor) else self.now()

    def now(self) -> int:
        return next(self._clock)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "")
        written = [leaf for leaf in leaves(args[0] if name == "__setitem__" else result) if isinstance(leaf, Tensor)]
        inputs = [leaf for leaf in leaves([args, kwargs]) if isinstance(leaf, Tensor)]
        if name not in ("__get__", "size", "__len__"):
            self.used.update(self._watched[id(tensor)][0] for tensor in inputs if id(tensor) in self._watched)
        origin = self.of(*inputs)
        in_place = name == "__setitem__" or name.startswith("__i") or (name.endswith("_") and not name.endswith("__"))
        for tensor in written:
            if in_place or not any(tensor is given for given in inputs):
                self._origins[tensor], self._made[tensor] = origin | self.of(tensor), self.now()
            if in_place and (base := tensor._base) is not None:
                self._origins[base] = origin | self.of(base)
        return result
