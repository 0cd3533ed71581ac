"""Recognise the stand-ins that torch would have rebuilt into tensors."""

from typing import Any

import torch

from explorer.checkpoints.formats import sharding
from explorer.checkpoints.formats.pickles import Global, InertObject, attributes
from explorer.checkpoints.formats.torch_file import TorchFile
from explorer.checkpoints.tensors import LazyTensor, Stored, natural, naturals
from explorer.checkpoints.values import Unreadable

_DTYPES = {
    name: value
    for name, value in vars(torch).items()
    if isinstance(value, torch.dtype) and not name.startswith(("qint", "quint"))
}
_PLAIN = ("_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_tensor_v3")
_WRAPPING = ("_rebuild_parameter", "_rebuild_parameter_with_state", "_rebuild_device_tensor_from_cpu_tensor")
_MAX_WRAPS = 4


def dtype_of(value: Any) -> torch.dtype:
    if not isinstance(value, Global) or value.name not in _DTYPES:
        raise ValueError("a tensor's dtype is unknown to this version of torch")
    return _DTYPES[value.name]


def rebuild(node: Any, source: TorchFile, name: str = "") -> LazyTensor | None:
    """The tensor that `node` stands for, or None if it is something else."""
    if not isinstance(node, InertObject) or not node.name.startswith("_rebuild_"):
        return None
    if not node.maker.module.startswith("torch."):
        return None
    path, state = source.file.path, None
    for _ in range(_MAX_WRAPS):
        if node.name in _WRAPPING:
            node = node.args[0]
        elif node.name in ("_rebuild_from_type", "_rebuild_from_type_v2"):
            maker, _, args, state = node.args
            node = InertObject(maker, args)
    if node.name in _PLAIN:
        flags = node.args[7:] if node.name.endswith("v3") else node.args[6:]
        if flags and flags[0]:
            return Unreadable(path, name, "a lazily conjugated or negated tensor")
        return _stored(node, source)
    if node.name == "_rebuild_meta_tensor_no_storage":
        return Unreadable(path, name, "a tensor on the meta device, saved without values", needs_pickle=False)
    if node.name != "_rebuild_wrapper_subclass":
        return Unreadable(path, name, f"a special kind of tensor ({node.name.removeprefix('_rebuild_')})")
    kind, dtype, shape = node.args[0].name, dtype_of(node.args[1]), naturals(node.args[2])
    try:
        if kind == "DTensor":
            return sharding.dtensor(shape, dtype, attributes(state), lambda local: _local(local, source))
        if kind == "ShardedTensor":
            return sharding.sharded_tensor(shape, dtype, state, lambda local: _local(local, source))
    except sharding.Unsupported as error:
        return Unreadable(path, name, f"a {kind} {error}", needs_pickle=False)
    return Unreadable(path, name, f"a tensor of the class {kind}")


def _stored(node: InertObject, source: TorchFile) -> Stored:
    reference, offset, shape, strides = node.args[:4]
    storage, dtype = source.storage(reference)
    if node.name.endswith("v3"):
        dtype = dtype_of(node.args[6])
    if len(shape) != len(strides):
        raise ValueError("a tensor's strides do not match its shape")
    return Stored(naturals(shape), dtype, storage, natural(offset), naturals(strides))


def _local(node: Any, source: TorchFile) -> Stored:
    tensor = rebuild(node, source)
    if not isinstance(tensor, Stored):
        raise sharding.Unsupported("whose shards are not plain tensors")
    return tensor
