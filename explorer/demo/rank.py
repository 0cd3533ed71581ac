"""One rank of the demo's training run: `python -m explorer.demo.rank FOLDER RANK RANKS EPOCHS`."""

import contextlib
import gc
import os
import sys
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from explorer.demo.launch import CHECKPOINTS, GATHERED, TRAINING_SET
from explorer.demo.model import build_model
from explorer.recording.distributed import gather_state_dict

_BATCH = 48
_LEARNING_RATE = 1e-2


def main(folder: Path, rank: int, ranks: int, epochs: int) -> None:
    torch.set_num_threads(1)
    if sys.platform == "linux":
        # With no core to spare, gloo's network thread preempts the holder of a lock and spins. Batch threads do not.
        with contextlib.suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    store = dist.FileStore(str(folder / "rendezvous"), ranks)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=ranks, timeout=timedelta(minutes=5))
    data = torch.load(folder / TRAINING_SET, weights_only=True)
    # One seed for all: the ranks must agree on the first weights and on each epoch's order.
    torch.manual_seed(0)
    model, mesh = build_model(data["classes"]), init_device_mesh("cpu", (ranks,))
    for unit in ("layer1", "layer2", "layer3", "layer4", ""):  # The whole model comes last.
        fully_shard(model.get_submodule(unit), mesh=mesh)
    steps = max(1, len(data["labels"]) // (_BATCH * ranks))
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _LEARNING_RATE, total_steps=max(epochs * steps, 2))

    for epoch in range(1, epochs + 1):
        mean_loss = torch.zeros(())
        for rows in torch.randperm(len(data["labels"])).tensor_split(steps):
            mine = rows[rank::ranks]
            logits = model(_shift(data["images"][mine].unsqueeze(1) / 255))
            loss = nn.functional.cross_entropy(logits, data["labels"][mine])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            mean_loss += loss.detach() / (steps * ranks)
        # Each rank has BatchNorm statistics of its own, and a sharded checkpoint keeps whichever rank's it likes.
        for buffer in model.buffers():
            dist.broadcast(buffer, 0)
        dcp.save({"model": model.state_dict()}, checkpoint_id=folder / CHECKPOINTS / f"epoch={epoch}")
        dist.all_reduce(mean_loss)
        if rank == 0:
            print(f"epoch {epoch} of {epochs}: loss {mean_loss:.3f}", flush=True)

    state = gather_state_dict(model)
    if rank == 0:
        torch.save(state, folder / GATHERED)
    dist.barrier()
    dist.destroy_process_group()


def _shift(images: Tensor) -> Tensor:
    """Move a batch by up to a pixel each way, so that the model learns shapes and not places."""
    height, width = images.shape[-2:]
    top, left = torch.randint(3, (2,)).tolist()
    return nn.functional.pad(images, (1, 1, 1, 1))[..., top : top + height, left : left + width]


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
    gc.freeze()  # As in `explorer.cli`, to exit a second sooner.
