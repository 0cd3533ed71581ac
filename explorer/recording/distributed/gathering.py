"""A live model's full state dict, on rank 0, however the model is spread over the ranks."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from explorer.base.errors import ExplorerError
from explorer.modules.fsdp import compute_device, is_fsdp1
from explorer.modules.wrappers import clean_name


def gather_state_dict(model: nn.Module) -> dict[str, Any]:
    """The state dict that the unwrapped model would load, as a copy on rank 0's CPU. Other ranks get `{}`.

        state = explorer.gather_state_dict(model)      # on every rank
        if rank == 0:
            torch.save(state, "full.pt")

    Takes FSDP1, FSDP2, HSDP, tensor-parallel, DDP, compiled and plain models. Buffers are rank 0's. No device holds
    more than the unit that it is gathering.
    """
    if not isinstance(model, nn.Module):
        raise ExplorerError(f"gather_state_dict needs a torch.nn.Module, not a {type(model).__name__}.")
    first = not (dist.is_available() and dist.is_initialized()) or dist.get_rank() == 0
    with _whole_flat_parameters(model):
        state = model.state_dict()
    gathered = {}
    for key in list(state):
        value = state.pop(key)  # Let go of each tensor as its copy is made.
        if hasattr(value, "device_mesh"):
            # Under CPU offloading the shards are not on the device that their group communicates from.
            value = value.to(value.device_mesh.device_type).full_tensor()
        if first:
            gathered[_clean_key(model, key)] = (
                value.detach().to("cpu", copy=True) if isinstance(value, Tensor) else value
            )
    return gathered


@contextmanager
def _whole_flat_parameters(model: nn.Module) -> Iterator[None]:
    """Make `state_dict` gather FSDP1's units, whatever kind of state dict the user has asked them for."""
    if not any(map(is_fsdp1, model.modules())):
        yield
        return
    from torch.distributed.fsdp import FullStateDictConfig, FullyShardedDataParallel, StateDictType

    # Offloading from the CPU to the CPU returns freed storage in some versions of torch.
    config = FullStateDictConfig(offload_to_cpu=compute_device(model) != torch.device("cpu"), rank0_only=True)
    with warnings.catch_warnings():
        # Its replacement, get_model_state_dict, needs torch 2.2 and offloads without that care.
        warnings.filterwarnings("ignore", r"FSDP\.state_dict_type|When using ``NO_SHARD``")
        with FullyShardedDataParallel.state_dict_type(model, StateDictType.FULL_STATE_DICT, config):
            yield


def _clean_key(model: nn.Module, key: str) -> str:
    """Drop the wrappers' parts of a key. `module` goes only below DDP: a model may have a child of that name."""
    kept, owner = [], model
    for part in key.split("."):
        replicated = part == "module" and isinstance(owner, nn.parallel.DistributedDataParallel | nn.DataParallel)
        if not replicated:
            kept.append(part)
        owner = getattr(owner, part, owner)
    return clean_name(".".join(kept))
