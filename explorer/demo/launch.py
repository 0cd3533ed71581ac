"""Start the demo's FSDP run on two CPU ranks, from a script or a notebook, and collect what it saves."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import torch
from packaging.version import Version

from explorer.base.errors import DataError, ExplorerError, StoreError
from explorer.demo.digits import Digits

CHECKPOINTS = "checkpoints"
GATHERED = "gathered.pt"
TRAINING_SET = "training-set.pt"

_RANKS = 2
_OLDEST_TORCH = "2.6"
_MARKER = ".explorer-demo"


def train(digits: Digits, folder: str | os.PathLike[str], epochs: int | None = None) -> Path:
    """Train `build_model` under FSDP on the digits that are not held out, and return the folder of checkpoints.

        checkpoints = train(load_digits(), "runs/digits")

    Writes `folder/checkpoints/epoch=1`, `epoch=2`, ... as distributed checkpoints, and `folder/gathered.pt`, the
    final state dict as rank 0 gathered it. An earlier run in the folder is replaced once this one has succeeded.
    """
    digits = digits.subset(~digits.held_out)
    if epochs is None:
        epochs = 5 if len(digits) <= 20_000 else 3
    _check(digits, epochs)
    home = Path(folder).expanduser()
    try:
        _claim(home)
        with tempfile.TemporaryDirectory(prefix=".training-", dir=home) as name:
            staging = Path(name).resolve()
            images, labels = torch.tensor(digits.images), torch.tensor(digits.labels)
            torch.save({"images": images, "labels": labels, "classes": len(digits.classes)}, staging / TRAINING_SET)
            _run_ranks(staging, epochs)
            _publish(staging, home)
    except OSError as error:
        raise StoreError(f"Cannot write the demo's run to {home}: {error}. Choose another folder.") from error
    return home / CHECKPOINTS


def _check(digits: Digits, epochs: int) -> None:
    if not isinstance(epochs, int) or epochs < 1:
        raise ExplorerError(f"epochs must be a whole number of 1 or more, not {epochs!r}.")
    if len(digits) < 2 * _RANKS:  # BatchNorm needs two images on each rank.
        raise DataError(f"{len(digits)} images are too few to train on. Give at least {2 * _RANKS}.")
    if Version(torch.__version__).release < Version(_OLDEST_TORCH).release:
        raise ExplorerError(
            f"The demo trains with fully_shard, which needs torch {_OLDEST_TORCH} or later, and this is "
            f"{torch.__version__}. Upgrade it with: pip install --upgrade torch torchvision"
        )


def _claim(home: Path) -> None:
    """Mark the folder as the demo's, unless that would put someone's own checkpoints at risk."""
    taken = [name for name in (CHECKPOINTS, GATHERED) if (home / name).exists()]
    if taken and not (home / _MARKER).exists():
        raise StoreError(f"{home / taken[0]} exists, and the demo did not write it. Choose another folder.")
    home.mkdir(parents=True, exist_ok=True)
    (home / _MARKER).touch()


def _publish(staging: Path, home: Path) -> None:
    (home / CHECKPOINTS).mkdir(exist_ok=True)
    for earlier in (home / CHECKPOINTS).iterdir():
        if re.fullmatch(r"epoch=\d+", earlier.name):
            shutil.rmtree(earlier)
    for checkpoint in (staging / CHECKPOINTS).iterdir():
        checkpoint.rename(home / CHECKPOINTS / checkpoint.name)
    (staging / GATHERED).replace(home / GATHERED)


def _run_ranks(staging: Path, epochs: int) -> None:
    """Run the ranks as fresh interpreters: multiprocessing would run the caller's script again in each of them."""
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    environment["PYTHONPATH"] = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)  # noqa: PTH100
    if sys.platform == "linux":
        environment.setdefault("GLOO_SOCKET_IFNAME", "lo")
    logs = [staging / f"rank{rank}.log" for rank in range(_RANKS)]
    with ExitStack() as stack:
        # Through a file and `print`, because a notebook shows only what its own `sys.stdout` is given.
        output = stack.enter_context((staging / "output").open("w"))
        unread = stack.enter_context((staging / "output").open())
        processes = []
        for rank, log in enumerate(logs):
            command = [sys.executable, "-m", "explorer.demo.rank", *map(str, (staging, rank, _RANKS, epochs))]
            errors = stack.enter_context(log.open("w"))
            process = subprocess.Popen(command, cwd=staging, env=environment, stdout=output, stderr=errors)
            stack.callback(process.wait)
            stack.callback(process.kill)
            processes.append(process)
        while True:
            codes = [process.poll() for process in processes]
            if text := unread.read():
                print(text, end="", flush=True)
            if any(codes) or None not in codes:
                break
            time.sleep(0.05)
    failures = [
        f"Rank {rank} ended with code {code}:\n{logs[rank].read_text(errors='replace')[-1500:]}"
        for rank, code in enumerate(codes)
        if code
    ]
    if failures:
        raise ExplorerError("The demo's training run failed. " + "\n".join(failures))
