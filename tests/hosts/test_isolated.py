"""The child process that runs faiss and umap-learn. It imports this file, which therefore leaves torch alone."""

import contextlib
import multiprocessing
import os
import stat
import time
from pathlib import Path

import psutil
import pytest

from explorer.projection.isolated import run_isolated


def report_and_stay(report, path):
    # On Windows, SciPy's import hangs if stdin is a pipe that another thread is reading.
    is_pipe = stat.S_ISFIFO(os.fstat(0).st_mode)
    Path(path).write_text(f"{os.getpid()} {is_pipe}\n")
    time.sleep(300)


@pytest.mark.process
def test_the_child_has_no_pipe_to_wait_on_and_still_ends_with_its_parent(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    (said := tmp_path / "said").touch()
    call = "it", report_and_stay, {}, {"path": str(said)}, lambda share: None
    parent = multiprocessing.get_context("fork").Process(target=run_isolated, args=call)
    parent.start()
    try:
        while not said.read_text().endswith("\n"):
            assert parent.is_alive()
            time.sleep(0.05)
        pid, is_pipe = said.read_text().split()
        child = psutil.Process(int(pid))
    finally:
        parent.kill()
        parent.join()
    assert is_pipe == "False"
    with contextlib.suppress(psutil.NoSuchProcess):
        for _ in range(600):
            if child.status() == psutil.STATUS_ZOMBIE:
                return
            time.sleep(0.1)
        child.kill()
        pytest.fail("the child outlived its parent")
