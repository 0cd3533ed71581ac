"""Real multi-rank runs on the CPU, for any test.

def total(value):                       # at module level, so that the ranks can import it
    tensor = torch.tensor(value + dist.get_rank())
    dist.all_reduce(tensor)
    return tensor.item()

assert run_ranks(total, 10, ranks=2) == [21, 21]
"""

import gc
import multiprocessing
import os
import pickle
import sys
import tempfile
import threading
import time
import traceback
import warnings
from datetime import timedelta
from multiprocessing.connection import wait
from pathlib import Path

import torch
import torch.distributed as dist
from tqdm.auto import tqdm

# Ranks are forked from a server that has paid for these imports once, so a launch costs a fraction of a second.
_PRELOADED = [
    "torch",
    "torch._dynamo",
    "torch.distributed.checkpoint",
    "torch.distributed.fsdp",
    "torch.utils.tensorboard",
    "lightning.pytorch",
    "pytorch_lightning",
    "pandas",
    "pyarrow.parquet",
    "pytest",
    "timm",
    "networkx",
    "explorer.lightning",
    "explorer.monitor",
    "explorer.session",
]


class RankFailure(Exception):
    """A rank raised, died or hung."""


def run_ranks(function, *args, ranks=2, timeout=120, backend="gloo", **kwargs):
    """Call `function(*args, **kwargs)` in `ranks` one-thread processes of one group; return each rank's result."""
    multiprocessing.set_forkserver_preload(_PRELOADED)
    # CUDA cannot start in a forked process if any of those imports has touched it.
    context = multiprocessing.get_context("spawn" if backend == "nccl" else "forkserver")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # Plain pickle, because multiprocessing's would put tensors in memory that the ranks share.
        (folder / "call").write_bytes(pickle.dumps((function, args, kwargs)))
        processes = [
            context.Process(target=_rank, args=(folder, rank, ranks, timeout, backend, dict(os.environ)))
            for rank in range(ranks)
        ]
        for process in processes:
            process.start()
        try:
            _join(processes, folder, timeout)
        finally:
            for process in processes:
                process.kill()
                process.join()
        return [pickle.loads((folder / f"result{rank}").read_bytes()) for rank in range(ranks)]


def cpu_fsdp_strategy(**options):
    """Lightning's FSDPStrategy(**options), made to run on the CPU: the stock class demands a GPU."""
    from lightning.pytorch.strategies import FSDPStrategy
    from torch.distributed.fsdp import FullyShardedDataParallel

    class CpuFSDPStrategy(FSDPStrategy):
        def _setup_model(self, model):
            wrapped = FullyShardedDataParallel(
                model,
                device_id=torch.device("cpu"),
                mixed_precision=self.mixed_precision_config,
                sharding_strategy=self.sharding_strategy,
                **self.kwargs,
            )
            self.kwargs.pop("auto_wrap_policy", None)
            return super()._setup_model(wrapped)

    return CpuFSDPStrategy(**options)


def _join(processes, folder, timeout):
    deadline = time.monotonic() + timeout
    while running := [process for process in processes if process.exitcode is None]:
        if any(process.exitcode for process in processes):
            break
        if not wait([process.sentinel for process in running], deadline - time.monotonic()):
            raise RankFailure(f"ranks {[processes.index(process) for process in running]} hung for {timeout} s")
    if any(process.exitcode for process in processes):
        errors = sorted(folder.glob("error*"), key=lambda path: path.stat().st_mtime_ns)
        report = "\n".join(path.read_text() for path in errors)
        raise RankFailure(f"exit codes {[process.exitcode for process in processes]}\n{report}")


def _rank(folder, rank, ranks, timeout, backend, environment):
    gc.freeze()  # A collection would otherwise copy every page that the rank shares with the server.
    os.environ.clear()
    os.environ.update(environment, RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(ranks))
    if sys.platform == "linux":
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        # gloo's network thread spins on a lock when it preempts the thread that holds it. Batch threads never preempt.
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        multiprocessing.set_start_method("fork", force=True)  # For DataLoader workers, as in a script.
    tqdm.set_lock(threading.RLock())  # Its own is a semaphore, which a rank would leak.
    torch.set_num_threads(1)
    torch.manual_seed(0)
    if torch.__version__ < "2.2" and backend != "nccl":
        _teach_old_fsdp_the_cpu()
    warnings.filterwarnings("error", module="explorer")
    code = 0
    try:
        function, args, kwargs = pickle.loads((folder / "call").read_bytes())
        store = dist.FileStore(os.fspath(folder / "store"), ranks)
        dist.init_process_group(backend, store=store, rank=rank, world_size=ranks, timeout=timedelta(seconds=timeout))
        (folder / f"result{rank}").write_bytes(pickle.dumps(function(*args, **kwargs)))
        # Not a collective, which a test may have broken on purpose. Leaving early would cut a slower rank's sockets.
        while len(list(folder.glob("result*"))) < ranks:
            time.sleep(0.01)
    except BaseException:
        (folder / f"error{rank}").write_text(f"rank {rank}: {traceback.format_exc()}")
        code = 1
    sys.stdout.flush()
    sys.stderr.flush()
    for child in multiprocessing.active_children():
        child.kill()
    os._exit(code)


def _teach_old_fsdp_the_cpu():
    """FSDP in torch 2.1 needs streams, events, collectives and bfloat16 that only CUDA and NCCL had.

    The Lightning of its day also refuses even a subclass of FSDPStrategy without a GPU.
    """
    from lightning.pytorch.trainer.connectors.accelerator_connector import _AcceleratorConnector

    _AcceleratorConnector._check_strategy_and_fallback = lambda connector: None

    class Idle:
        def __init__(self, *args, **kwargs):
            pass

        wait_stream = wait_event = record = synchronize = __init__

    def all_gather_bytes(outputs, part, group=None, all_gather=dist.all_gather):
        all_gather([output.view(torch.uint8) for output in outputs], part.view(torch.uint8), group)

    def all_gather_into_tensor(output, part, group=None):
        all_gather_bytes(output.chunk(dist.get_world_size(group)), part, group)

    def reduce_scatter(output, whole, group=None):
        total = whole.to(torch.float32, copy=True)
        dist.all_reduce(total, group=group)
        output.copy_(total.chunk(dist.get_world_size(group))[dist.get_rank(group)])

    torch.cpu.Stream = torch.cpu.Event = torch.cpu.current_stream = Idle
    dist.all_gather, dist.all_gather_into_tensor = all_gather_bytes, all_gather_into_tensor
    dist.reduce_scatter_tensor = reduce_scatter
