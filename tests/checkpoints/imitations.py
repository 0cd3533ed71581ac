"""The files of libraries that the tests do not install, built from those libraries' rules.

test_samples.py reads files that the libraries themselves wrote.
"""

import torch
from torch.nn.functional import pad

from tests.checkpoints.models import save, trained


def share(vector, rank, world):
    """A rank's equal share of a vector, and how much of it is padding."""
    size = -(-len(vector) // world)
    part = vector[rank * size : (rank + 1) * size]
    return pad(part, (0, size - len(part))).clone(), size - len(part)


def fairscale_rank(rank, world, seed=1):
    """The root and one block are flattened, and `out` is wrapped without flattening."""
    model = trained(seed)
    parameters = dict(model.named_parameters())
    weights, units = dict(model.named_buffers()), []
    for path in ("blocks.0", "out", ""):
        prefix = f"{path}." if path else ""
        own = {
            name[len(prefix) :]: parameters.pop(name).detach() for name in list(parameters) if name.startswith(prefix)
        }
        flats = {name: {name: value} for name, value in own.items()} if path == "out" else {"flat_param_0": own}
        described = {}
        for flat, members in flats.items():
            weights[prefix + flat], padding = share(torch.cat([v.flatten() for v in members.values()]), rank, world)
            shapes = [value.shape for value in members.values()]
            described[flat] = {"names": list(members), "shapes": shapes, "numels": [s.numel() for s in shapes]}
            described[flat]["padding"] = padding
        ties = [] if path else [("left.weight", "right.weight")]
        units.append({"fsdp_path": path, "params": described, "shared_param_info": ties})
    return {"weights": weights, "meta": {"param_metadata": units, "buffer_names": list(dict(model.named_buffers()))}}


def save_fairscale(folder, world, name="shard{}.pt", seed=1, **extra):
    return [save(folder / name.format(rank), fairscale_rank(rank, world, seed) | extra) for rank in range(world)]


def save_deepspeed(folder, stage, world, seed=1, step=1):
    """Two parameter groups, and a frozen stem."""
    model = trained(seed)
    parameters = {name: value.detach() for name, value in model.named_parameters()}
    frozen = {name: parameters.pop(name) for name in ("stem.weight", "stem.bias")}
    groups = [{name: value for name, value in parameters.items() if value.ndim == ndim} for ndim in (2, 1)]
    buffers = dict(model.named_buffers())
    hollow = {name: buffers.get(name, torch.empty(0)) for name in model.state_dict()}
    for rank in range(world):
        states = {
            "module": hollow if stage == 3 else model.state_dict(),
            "buffer_names": list(buffers),
            "param_shapes": [{name: value.shape for name, value in group.items()} for group in groups],
            "frozen_param_shapes": {name: value.shape for name, value in frozen.items()},
            "frozen_param_fragments": {name: share(value.flatten(), rank, world)[0] for name, value in frozen.items()},
            "shared_params": {"right.weight": "left.weight"},
            "global_steps": step,
            "dp_world_size": world,
            "mp_world_size": 1,
        }
        prefix = f"zero_pp_rank_{rank}_" if stage == 3 else ""
        save(folder / f"{prefix}mp_rank_00_model_states.pt", states)
        flat = [torch.cat([share(value.flatten(), rank, world)[0] for value in group.values()]) for group in groups]
        optimizer = {"zero_stage": stage, "partition_count": world, "fp32_flat_groups": flat}
        save(folder / f"bf16_zero_pp_rank_{rank}_mp_rank_00_optim_states.pt", {"optimizer_state_dict": optimizer})
    return folder
