"""How `explorer.capture` scales with ranks: `python -m benchmarks.distributed`.

Starts itself under torchrun on one rank and on two, of one thread each, and times whole `capture` calls.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time


def time_captures(rows: int, repeats: int) -> list[float]:
    import timm
    import torch
    import torch.distributed as dist
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    import explorer

    dist.init_process_group("gloo")
    torch.manual_seed(0)
    model = timm.create_model("resnet18", num_classes=10)
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    for unit in (model.layer1, model.layer2, model.layer3, model.layer4, model):
        fully_shard(unit, mesh=mesh)
    images, labels = torch.rand(rows, 3, 64, 64), torch.randint(10, (rows,))
    seconds = []
    with tempfile.TemporaryDirectory() as folder:
        explorer.capture(model, (images[:8], labels[:8]), folder)  # Pays for the imports.
        for _ in range(repeats):
            dist.barrier()
            start = time.perf_counter()
            explorer.capture(model, (images, labels), folder, batch_size=128, overwrite=True)
            seconds.append(time.perf_counter() - start)
    dist.destroy_process_group()
    return seconds


def launch(ranks: int, arguments: list[str]) -> list[float]:
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = [*torchrun, f"--nproc-per-node={ranks}", "-m", "benchmarks.distributed", *arguments]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    if sys.platform == "linux":
        environment["GLOO_SOCKET_IFNAME"] = "lo"
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    if run.returncode:
        sys.exit(run.stderr)
    return [float(word) for word in run.stdout.splitlines()[-1].split()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2048)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    if "RANK" in os.environ:
        seconds = time_captures(arguments.rows, arguments.repeats)
        if os.environ["RANK"] == "0":
            print(*seconds)
        return
    runs = {ranks: launch(ranks, sys.argv[1:]) for ranks in (1, 2)}
    print("| Ranks | Median, s | Range, s | Rows a second | Speed-up |\n|---|---|---|---|---|")
    for ranks, seconds in runs.items():
        median = statistics.median(seconds)
        print(
            f"| {ranks} | {median:.1f} | {min(seconds):.1f} to {max(seconds):.1f} | {arguments.rows / median:.0f} "
            f"| {statistics.median(runs[1]) / median:.2f} |"
        )


if __name__ == "__main__":
    main()
