"""Merging and loading a 400 MB model saved with Adam by two FSDP ranks, against torch's own converter.

    python -m benchmarks.checkpoints [--folder KEEP] [--repeats N]

Each case runs in a fresh process. Times and memory leave out imports. Needs Linux, for /proc.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import load_file
from torch import nn
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

from explorer import Checkpoint, load_checkpoint, read_checkpoint
from explorer.checkpoints.merging import merge

WIDTH, DEPTH, RANKS = 2048, 24, 2
CASES = ("dcp_to_torch_save", "merge to .safetensors", "merge to .pt", "read_checkpoint", "load_checkpoint")


def network() -> nn.Module:
    torch.manual_seed(0)
    return nn.Sequential(*(nn.Linear(WIDTH, WIDTH) for _ in range(DEPTH)))


def save(rank: int, folder: Path) -> None:
    from torch.distributed.checkpoint.state_dict import get_state_dict
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    store = torch.distributed.FileStore(str(folder / "store"), RANKS)
    torch.distributed.init_process_group("gloo", store=store, rank=rank, world_size=RANKS)
    model = fully_shard(network(), mesh=init_device_mesh("cpu", (RANKS,)))
    weights, moments = get_state_dict(model, torch.optim.Adam(model.parameters()))
    dcp.save({"model": weights, "optimizer": moments}, checkpoint_id=folder / "shards")
    torch.distributed.destroy_process_group()


def kernel_count(file: str, field: str) -> int:
    lines = Path("/proc/self", file).read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))


def measure(case: str, folder: Path) -> dict[str, float]:
    shards, outputs = folder / "shards", [folder / "out.safetensors", folder / "out.pt"]
    model = network() if case == "load_checkpoint" else nn.Identity()
    for parameter in model.parameters():
        parameter.detach().zero_()
    actions: list[Callable[[], object]] = [
        lambda: dcp_to_torch_save(shards, outputs[1]),
        lambda: merge(Checkpoint(shards), outputs[0]),
        lambda: merge(Checkpoint(shards), outputs[1]),
        lambda: read_checkpoint(shards),
        lambda: load_checkpoint(model, shards),
    ]
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    resident, read, start = kernel_count("status", "VmRSS"), kernel_count("io", "rchar"), time.perf_counter()
    actions[CASES.index(case)]()
    result = {
        "seconds": time.perf_counter() - start,
        "peak": (kernel_count("status", "VmHWM") - resident) * 1024 / 1e6,
        "read": (kernel_count("io", "rchar") - read) / 1e6,
    }
    if case in ("merge to .safetensors", "load_checkpoint"):
        got = model.state_dict() if case == "load_checkpoint" else load_file(outputs[0])
        torch.testing.assert_close(dict(got), dict(network().state_dict()), rtol=0, atol=0)
    for output in outputs:
        output.unlink(missing_ok=True)
    return result


def compare(folder: Path, repeats: int) -> None:
    if not (folder / "shards").exists():
        torch.multiprocessing.spawn(save, args=(folder,), nprocs=RANKS)
    total = sum(path.stat().st_size for path in (folder / "shards").iterdir())
    print(f"checkpoint {total / 1e6:.0f} MB, model {4 * DEPTH * WIDTH * (WIDTH + 1) / 1e6:.0f} MB")
    print("| Case | Seconds (median, range) | Peak MB | MB read |\n|---|---|---|---|")
    for case in CASES if repeats else ():
        command = [sys.executable, "-m", "benchmarks.checkpoints", "--folder", str(folder), "--case", case]
        runs = [json.loads(subprocess.check_output(command)) for _ in range(repeats)]
        seconds = [run["seconds"] for run in runs]
        timing = f"{statistics.median(seconds):.2f} ({min(seconds):.2f} to {max(seconds):.2f})"
        print(f"| {case} | {timing} | {max(run['peak'] for run in runs):.0f} | {runs[0]['read']:.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, help="where to keep the checkpoint between runs")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--case", choices=CASES, help="measure one case in this process")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.folder or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        if options.case:
            print(json.dumps(measure(options.case, folder)))
        else:
            compare(folder, options.repeats)


if __name__ == "__main__":
    main()
