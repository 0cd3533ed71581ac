"""Calls into libraries that are safer in a process of their own.

faiss ships an OpenMP runtime that can crash beside torch's. umap-learn uses numba's threading layer, which aborts the
process when a cell enters it too, and it compiles for minutes with no way to stop. A child can simply be killed.
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from explorer.base.errors import ProjectionError
from explorer.base.hashing.array_hashes import byte_slabs
from explorer.store import Arrays

ReportShare = Callable[[float], None]


def run_isolated(
    library: str,
    function: Callable[..., Arrays],
    arrays: Arrays,
    options: Mapping[str, Any],
    report: ReportShare,
) -> Arrays:
    """`function(report, **arrays, **options)` in a child, which is killed if `report` raises."""
    try:
        with tempfile.TemporaryDirectory(prefix="explorer-") as name:
            folder = Path(name)
            call = {"module": function.__module__, "name": function.__name__, "arrays": [*arrays], "options": options}
            (folder / "call.json").write_text(json.dumps(call))
            for key, array in arrays.items():
                _save(folder / f"{key}.npy", array, report)
            if status := _wait_for_child(folder, report):
                lines = (folder / "log").read_text("utf-8", "replace").strip().splitlines()
                ended = f"its process ended with status {status}, which can mean that memory ran out"
                raise ProjectionError(f"{library} failed: {lines[-1] if status == 1 and lines else ended}")
            with np.load(folder / "result.npz") as result:
                return dict(result)
    except OSError as error:
        raise ProjectionError(
            f"could not run {library}: {error}. Set TMPDIR to a folder with room for a copy of the layer."
        ) from error


def _save(path: Path, array: NDArray[Any], report: ReportShare) -> None:
    """`np.save`, in steps between which the call can be cancelled."""
    with path.open("wb") as file:
        header = {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
        np.lib.format.write_array_header_1_0(file, header)
        for slab in byte_slabs(array):
            report(0)
            file.write(slab)


def _wait_for_child(folder: Path, report: ReportShare) -> int:
    command = [sys.executable, "-P", "-m", __name__, os.fspath(folder)]
    # The working directory stays off the child's path, lest a user's umap.py be imported for the library.
    path = [entry for entry in sys.path if Path(entry) not in (Path(), Path.cwd())]
    path.append(os.fspath(Path(__file__).parents[2]))
    variables = {**os.environ, "PYTHONPATH": os.pathsep.join(path), "PYTHONIOENCODING": "utf-8"}
    done = folder / "done"
    done.touch()
    with (
        FileLock(folder / "parent.lock"),
        (folder / "log").open("wb") as log,
        # In a session of its own, so that interrupting some other cell does not reach it.
        subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=variables, start_new_session=True
        ) as child,
    ):
        try:
            while True:
                report(done.stat().st_size / 100)
                try:
                    return child.wait(0.05)
                except subprocess.TimeoutExpired:
                    continue
        finally:
            child.kill()


def _serve(folder: Path) -> None:
    def die_with_parent() -> None:
        # Not by reading a pipe: on Windows, SciPy's import hangs while another thread reads stdin.
        with FileLock(folder / "parent.lock"):
            os._exit(1)

    def report(share: float) -> None:
        # The file's length is the percentage, since a length cannot be read half written.
        os.truncate(folder / "done", int(100 * share))

    threading.Thread(target=die_with_parent, daemon=True).start()
    call = json.loads((folder / "call.json").read_text())
    arrays = {key: np.load(folder / f"{key}.npy", mmap_mode="c") for key in call["arrays"]}
    try:
        result = getattr(import_module(call["module"]), call["name"])(report, **arrays, **call["options"])
    except Exception as error:
        sys.exit(" ".join(f"{type(error).__name__}: {error}".split()))
    np.savez(folder / "result.npz", **result)


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
