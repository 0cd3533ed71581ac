import errno
import runpy

import numba
import pytest

SOURCE = """
from explorer.projection.compiled import kernel

@kernel
def double(x):
    return 2 * x
"""


@pytest.fixture
def run_kernel(tmp_path, monkeypatch):
    """Compiles and calls a kernel that lies in `install`, for a user whose cache directory is `user`."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    for variable in "HOME", "XDG_CACHE_HOME":
        monkeypatch.setenv(variable, str(tmp_path / "user"))
    (tmp_path / "install").mkdir()
    (tmp_path / "install" / "kernels.py").write_text(SOURCE)
    return lambda: runpy.run_path(tmp_path / "install" / "kernels.py")["double"](21)


@pytest.mark.parametrize(
    ("blocked", "cached_in"),
    [([], ["install"]), (["install/__pycache__"], ["user"]), (["install/__pycache__", "user"], [])],
)
def test_machine_code_is_cached_wherever_it_can_be(run_kernel, tmp_path, blocked, cached_in):
    # A file in a folder's place keeps out even root, which permissions would not.
    for name in blocked:
        (tmp_path / name).touch()
    assert run_kernel() == 42
    assert [path.relative_to(tmp_path).parts[0] for path in tmp_path.rglob("*.nbc")] == cached_in


def test_a_full_disk_does_not_stop_a_kernel(run_kernel, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("numba.core.caching.IndexDataCacheFile.save", full)
    assert run_kernel() == 42
