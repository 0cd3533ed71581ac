"""Fixtures and rules that every test shares."""

import os
from pathlib import Path

import pytest

SHARED = Path(__file__).parents[2] / "shared"


def pytest_addoption(parser):
    parser.addoption("--require-browser", action="store_true", help="fail, rather than skip, browser tests")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.get_closest_marker("browser") and item.config.getoption("--require-browser"):
        report.outcome = "failed"
        report.longrepr = f"--require-browser forbids this skip: {report.longrepr}"
    return report


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep tests, and the processes they start, out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EXPLORER_CACHE", os.fspath(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def shared():
    """The folder of real checkpoints and MNIST digits that may lie beside the checkout."""
    if not (SHARED / "checkpoints").is_dir():
        pytest.skip("needs the sample checkpoints and digits in ../shared")
    return SHARED


@pytest.fixture
def shell(tmp_path, monkeypatch):
    """A real IPython shell, working in a scratch folder."""
    from IPython.core.interactiveshell import InteractiveShell

    from explorer import Session

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    shell = InteractiveShell.instance()
    yield shell
    for value in shell.user_ns.values():
        if isinstance(value, Session):
            value.close()
    shell.restore_sys_module_state()
    InteractiveShell.clear_instance()
