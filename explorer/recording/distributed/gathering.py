"""A live model's full state dict, on rank 0, however the model is spread over the ranks."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from explorer.modules.fsdp import compute_device, is_fsdp1, is_zero3, whole_tensor
from explorer.modules.offloading import offloaded_tensors
from explorer.modules.ranks import Ranks
from explorer.modules.wrappers import check_model, clean_name


def gather_state_dict(model: nn.Module) -> dict[str, Any]:
    """Gather a model's whole weights on rank 0. No device holds more than the unit that it is gathering.

        state = explorer.gather_state_dict(model)      # on every rank
        if rank == 0:
            torch.save(state, "full.pt")

    Args:
        model: An FSDP1, FSDP2, HSDP, tensor-parallel, DeepSpeed, DDP, compiled, offloaded or plain model. For
            FSDP1, the wrapper.

    Returns:
        On rank 0, a CPU copy of the state dict that the unwrapped model would load, with rank 0's buffers.
        On the other ranks, an empty dict.
    """
    check_model(model)
    first = Ranks(None).rank == 0
    with _whole_flat_parameters(model):
        # Only the parameter itself knows where ZeRO 3 keeps its values.
        state = model.state_dict(keep_vars=any(map(is_zero3, model.parameters())))
    offloaded = {tensor.name: tensor for tensor in offloaded_tensors(model)}
    gathered = {}
    for key in list(state):
        value = whole_tensor(state.pop(key))  # Let go of each tensor as its copy is made.
        if first:
            value = offloaded[key].read() if key in offloaded else value
            gathered[clean_name(model, key)] = (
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
