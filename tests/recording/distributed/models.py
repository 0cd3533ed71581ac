"""A network laid out as VISSL's are, and the ways to spread it over ranks."""

from functools import partial

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms._checkpoint import checkpoint_wrapper as checkpointing
from torch.distributed.fsdp import FullyShardedDataParallel, MixedPrecision, ShardingStrategy

needs_fsdp2 = pytest.mark.skipif(torch.__version__ < "2.6", reason="fully_shard is public from torch 2.6")
FSDP1 = partial(FullyShardedDataParallel, device_id=torch.device("cpu"))


class Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, 3, padding=1)
        self.norm = nn.BatchNorm2d(outputs)
        self.relu = nn.ReLU(inplace=True)

    def forward(self, images):
        return self.relu(self.norm(self.conv(images)))


class Prototypes(nn.Linear):
    def forward(self, features):
        return super().forward(features.to(self.weight.dtype))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = Block(1, 4)
        self.blocks = nn.Sequential(Block(4, 6), Block(6, 16))
        self.pool = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
        self.scale = nn.Parameter(torch.rand(16) + 0.5)  # Belongs to the root unit.
        self.mlp = nn.Sequential(nn.Linear(16, 12), nn.BatchNorm1d(12), nn.ReLU(), nn.Dropout(0.2), nn.Linear(12, 7))
        self.prototypes = Prototypes(7, 5, bias=False)

    def embed(self, images):
        return self.mlp(self.pool(self.blocks(self.stem(images))) * self.scale)

    def forward(self, images):
        return self.prototypes(self.embed(images))


def fresh_net():
    torch.manual_seed(1)
    return Net()


def pictures(count):
    generator = torch.Generator().manual_seed(2)
    images = torch.rand(count, 1, 8, 8, generator=generator) * torch.rand(count, 1, 1, 1, generator=generator)
    return torch.utils.data.TensorDataset(images, torch.randint(5, (count,), generator=generator))


def train(model, steps=3):
    """A few steps on data that differs by rank, so that the ranks' BatchNorm statistics do."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    generator = torch.Generator().manual_seed(dist.get_rank())
    for _ in range(steps):
        optimizer.zero_grad()
        model(torch.rand(6, 1, 8, 8, generator=generator) * (1 + dist.get_rank())).float().square().mean().backward()
        optimizer.step()
    return model


def plain_rows(state, images, layers, net=None):
    """Each layer's flattened output from one unwrapped model with these weights."""
    net = net or Net()
    net.load_state_dict(state)
    rows = {}
    for name in layers:
        net.get_submodule(name).register_forward_hook(
            lambda module, inputs, output, name=name: rows.update({name: output.flatten(1).float().numpy().copy()})
        )
    with torch.no_grad():
        net.eval()(images)
    return rows


def vissl(net, use_orig_params, dtype=None):
    """Stem, blocks and heads as units; each BatchNorm and each large layer alone; prototypes always in float32."""
    full = partial(FSDP1, use_orig_params=use_orig_params)
    low = partial(full, mixed_precision=dtype and MixedPrecision(dtype, torch.float32, cast_forward_inputs=True))
    for parent in list(net.modules()):
        for name, child in list(parent.named_children()):
            if isinstance(child, nn.BatchNorm1d | nn.BatchNorm2d):
                setattr(parent, name, full(child))
            elif isinstance(child, nn.Conv2d | nn.Linear) and child.weight.numel() > 100:
                setattr(parent, name, low(child))
    net.stem, net.mlp, net.prototypes = low(net.stem), low(net.mlp), full(net.prototypes)
    net.blocks = nn.Sequential(*map(low, net.blocks))
    return low(net)


def fsdp1(net, **options):
    net.blocks = nn.Sequential(*(FSDP1(block, **options) for block in net.blocks))
    return FSDP1(net, **options)


def fsdp1_checkpointed(net):
    model = fsdp1(net, use_orig_params=True)
    wrap = partial(checkpointing.checkpoint_wrapper, checkpoint_impl=checkpointing.CheckpointImpl.NO_REENTRANT)
    checkpointing.apply_activation_checkpointing(model, wrap, lambda module: isinstance(module, nn.Conv2d | nn.Linear))
    return model


def fsdp1_children(net):
    net.stem, net.mlp = FSDP1(net.stem), FSDP1(net.mlp)
    net.requires_grad_(False).stem.requires_grad_(True)  # Nothing would keep the other weights equal on the ranks.
    return net


def fsdp1_hybrid(net):
    groups = [dist.new_group(ranks) for ranks in ([0, 1], [2, 3], [0, 2], [1, 3])]
    mine = groups[dist.get_rank() // 2], groups[2 + dist.get_rank() % 2]
    return fsdp1(net, sharding_strategy=ShardingStrategy.HYBRID_SHARD, process_group=mine)


def fsdp2(net, mesh=None, **options):
    from torch.distributed.fsdp import fully_shard

    mesh = mesh or cpu_mesh(data=dist.get_world_size())
    for unit in (net.stem, *net.blocks, net.mlp, net):
        fully_shard(unit, mesh=mesh, **options)
    return net


def tensor_parallel_net():
    torch.manual_seed(1)
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 12), nn.Tanh(), nn.Linear(12, 8), nn.Tanh(), nn.Linear(8, 5))


def tensor_parallel(net, mesh):
    """Each rank computes half of the features of layers 1 and 2, and layer 3 joins them."""
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    return parallelize_module(net, mesh, {"1": ColwiseParallel(), "3": RowwiseParallel()})


def cpu_mesh(**sizes):
    from torch.distributed.device_mesh import init_device_mesh

    return init_device_mesh("cpu", tuple(sizes.values()), mesh_dim_names=tuple(sizes))


WRAPS = {
    "plain": lambda net: net,
    "ddp": nn.parallel.DistributedDataParallel,
    "compiled ddp": lambda net: torch.compile(nn.parallel.DistributedDataParallel(net), backend="eager"),
    "fsdp1": fsdp1,
    "fsdp1 checkpointed": fsdp1_checkpointed,
    "fsdp1 grad_op": partial(fsdp1, sharding_strategy=ShardingStrategy.SHARD_GRAD_OP),
    "fsdp1 no_shard": partial(fsdp1, sharding_strategy=ShardingStrategy.NO_SHARD),
    "fsdp1 children": fsdp1_children,
    "fsdp1 hybrid": fsdp1_hybrid,
    "vissl": partial(vissl, use_orig_params=False),
    "vissl orig": partial(vissl, use_orig_params=True),
    "vissl bf16": partial(vissl, use_orig_params=False, dtype=torch.bfloat16),
    "vissl orig bf16": partial(vissl, use_orig_params=True, dtype=torch.bfloat16),
    "fsdp2": fsdp2,
    "fsdp2 hybrid": lambda net: fsdp2(net, cpu_mesh(replicate=2, shard=2)),
}
EVERY_WRAP = [pytest.param(name, marks=[needs_fsdp2] * ("fsdp2" in name)) for name in WRAPS]


def ranks_for(wrap):
    return 4 if "hybrid" in wrap else 2
