"""What the ranks run to save `trained()` with torch's and Lightning's own calls."""

import warnings

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_model_state_dict, get_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel as FSDP
from torch.distributed.fsdp import MixedPrecision, ShardingStrategy, StateDictType, fully_shard
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module
from torch.distributed.tensor.placement_types import _StridedShard
from torch.utils.data import DataLoader

from tests.checkpoints.models import Block, Holder, save, trained, weights
from tests.ranks import cpu_fsdp_strategy


def own(folder, content):
    save(folder / f"rank{dist.get_rank()}.pt", content)


def fsdp1(kind, model=None, **options):
    wrapped = FSDP(
        model or trained(), device_id=torch.device("cpu"), auto_wrap_policy=ModuleWrapPolicy({Block}), **options
    )
    FSDP.set_state_dict_type(wrapped, kind)
    return wrapped


def fsdp2(mesh, model=None):
    model = model or trained()
    for block in model.blocks:
        fully_shard(block, mesh=mesh)
    return fully_shard(model, mesh=mesh)


def on_three_ranks(root):
    warnings.simplefilter("ignore")
    mesh = init_device_mesh("cpu", (3,))
    sharded, local = StateDictType.SHARDED_STATE_DICT, StateDictType.LOCAL_STATE_DICT

    own(root / "sharded_ranks", {"model": fsdp1(sharded).state_dict(), "step": 7})
    own(root / "later/sharded_ranks", {"model": fsdp1(sharded, trained(2)).state_dict(), "step": 8})
    own(root / "fsdp1_dtensor_ranks", fsdp1(sharded, device_mesh=mesh).state_dict())
    dcp.save({"model": fsdp1(sharded).state_dict()}, checkpoint_id=root / "fsdp1_dcp")
    own(root / "flat_ranks", fsdp1(local).state_dict())
    own(root / "flat_orig_ranks", {"model": fsdp1(local, use_orig_params=True).state_dict()})
    mixed = MixedPrecision(param_dtype=torch.bfloat16)
    own(root / "flat_mixed_ranks", fsdp1(local, use_orig_params=True, mixed_precision=mixed).state_dict())
    own(root / "flat_prefixed_ranks", fsdp1(local, Holder(model=trained())).state_dict())
    for name, orig in (("flat_ignored_ranks", False), ("flat_orig_ignored_ranks", True)):
        model = trained()
        own(root / name, fsdp1(local, model, ignored_modules=[model.stem], use_orig_params=orig).state_dict())
    dcp.save({"model": fsdp1(local).state_dict()}, checkpoint_id=root / "flat_dcp")
    dcp.save({"model": fsdp1(local, use_orig_params=True).state_dict()}, checkpoint_id=root / "flat_orig_dcp")
    pair = {"student": fsdp1(local).state_dict(), "teacher": fsdp1(local, trained(2)).state_dict()}
    own(root / "flat_pair", pair)

    model = fsdp2(mesh)
    own(root / "fsdp2_dtensor_ranks", model.state_dict())
    optimizer = torch.optim.Adam(model.parameters(), lr=0.0)
    state, moments = get_state_dict(model, optimizer)
    dcp.save({"model": state, "adam": moments, "epoch": 4}, checkpoint_id=root / "fsdp2_dcp")
    dcp.save(state, checkpoint_id=root / "per_rank_metadata_dcp", use_collectives=False)
    dcp.save({"model": state, "ema": fsdp2(mesh, trained(2)).state_dict()}, checkpoint_id=root / "ema_dcp")
    untied = {name: value.clone() for name, value in state.items()}
    dcp.save(untied, storage_writer=dcp.HuggingFaceStorageWriter(str(root / "sliced"), save_distributed=True))

    own(root / "last_axis_ranks", distributed(mesh, lambda value: [Shard(value.ndim - 1)]))
    own(root / "replicated_ranks", distributed(mesh, lambda value: [Replicate()]))


def distributed(mesh, placements, state=None):
    return {
        name: distribute_tensor(value, mesh, placements(value), src_data_rank=None) if value.ndim else value
        for name, value in (state or weights()).items()
    }


def on_four_ranks(root):
    warnings.simplefilter("ignore")
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("outer", "inner"))
    state = get_model_state_dict(fsdp2(mesh))
    own(root / "hsdp_ranks", state)
    own(root / "later/hsdp_ranks", fsdp2(mesh, trained(2)).state_dict())
    dcp.save({"model": state}, checkpoint_id=root / "hsdp_dcp")
    own(root / "two_axes_ranks", distributed(mesh, lambda value: [Shard(0), Shard(value.ndim - 1)]))
    dcp.save(distributed(mesh, lambda value: [Shard(0), Shard(value.ndim - 1)]), checkpoint_id=root / "two_axes_dcp")
    own(root / "submesh_ranks", fsdp2(mesh["inner"]).state_dict())
    own(root / "outer_submesh_ranks", fsdp2(mesh["outer"]).state_dict())
    groups = mesh.get_group("inner"), mesh.get_group("outer")
    hybrid = {"sharding_strategy": ShardingStrategy.HYBRID_SHARD, "process_group": groups}
    own(root / "hybrid_sharded_ranks", fsdp1(StateDictType.SHARDED_STATE_DICT, **hybrid).state_dict())
    parallel = Holder(fc=torch.nn.Linear(6, 8, bias=False))
    parallel.fc.weight.data = torch.arange(48.0).view(8, 6)
    parallelize_module(parallel, mesh["inner"], {"fc": ColwiseParallel()})
    own(root / "strided", fully_shard(parallel, mesh=mesh["outer"]).state_dict())
    grid = {"fc.weight": torch.arange(48.0).view(8, 6)}
    own(root / "interleaved", distributed(mesh, lambda value: [Replicate(), _StridedShard(0, split_factor=2)], grid))


def with_lightning(root):
    import lightning
    from lightning.fabric.strategies import ModelParallelStrategy as FabricStrategy
    from lightning.pytorch.strategies import ModelParallelStrategy

    warnings.simplefilter("ignore")

    class Module(lightning.LightningModule):
        def __init__(self, options=None):
            super().__init__()
            self.save_hyperparameters()
            self.model = trained()

        def configure_model(self):
            if isinstance(self.trainer.strategy, ModelParallelStrategy):
                fsdp2(self.device_mesh["data_parallel"], self.model)

        def training_step(self, batch):
            return self.model.eval()(batch).sum()

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), lr=0.0)

    strategies = {
        "lightning_full.ckpt": cpu_fsdp_strategy(state_dict_type="full", activation_checkpointing_policy={Block}),
        "lightning_sharded.ckpt": cpu_fsdp_strategy(state_dict_type="sharded"),
        "lightning_parallel.ckpt": ModelParallelStrategy(data_parallel_size=2, tensor_parallel_size=1),
    }
    quiet = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    for name, strategy in strategies.items():
        trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy=strategy, max_steps=1, **quiet)
        trainer.fit(Module(options=root), DataLoader(torch.rand(8, 1, 5, 5), batch_size=4))
        trainer.save_checkpoint(root / name)

    for name, spread in (("fabric_sharded", True), ("fabric_full.pt", False)):
        strategy = FabricStrategy(
            lambda model, mesh: fsdp2(mesh["data_parallel"], model), 2, 1, save_distributed_checkpoint=spread
        )
        fabric = lightning.Fabric(accelerator="cpu", devices=2, strategy=strategy)
        fabric.launch()
        fabric.save(root / name, {"net": fabric.setup(trained()), "iteration": 3})
