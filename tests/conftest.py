"""Fixtures and rules that every test shares."""

import gc
import inspect
import os
from collections import Counter
from functools import cache
from pathlib import Path

import pytest

SHARED = Path(__file__).parents[2] / "shared"

MARKS = {
    "run_ranks": "ranks",
    "chromium": "browser",
    "firefox": "browser",
    "jupyterlab": "notebook",
    "NotebookClient": "notebook",
    "subprocess": "process",
}
"""A test gets the mark if it uses the name: itself, in a fixture, or in a helper function under tests/."""
COSTS = {"notebook": 15, "process": 5, "ranks": 3, "browser": 3}
"""Rough seconds for a test, which serve only to order the files."""
PLAIN_COST = 0.2


@cache
def names_used(function):
    names, pending, seen = set(), [(function.__code__, function.__globals__)], set()
    while pending:
        code, scope = pending.pop()
        if code in seen:
            continue
        seen.add(code)
        names.update(code.co_names)
        pending += [(inner, scope) for inner in code.co_consts if inspect.iscode(inner)]
        for helper in filter(inspect.isfunction, map(scope.get, code.co_names)):
            helper = inspect.unwrap(helper)
            if helper.__module__.startswith("tests."):
                pending.append((helper.__code__, helper.__globals__))
    return names


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    """Mark the tests before `-m` chooses among them. Then put the longest files first, so that workers end together."""
    for item in items:
        fixtures = [found[-1].func for found in item._fixtureinfo.name2fixturedefs.values()]
        for function in item.function, *fixtures:
            for name in MARKS.keys() & names_used(inspect.unwrap(function)):
                item.add_marker(MARKS[name])
    yield
    gc.freeze()  # Each full collection would otherwise go through all that torch and transformers have imported.
    if hasattr(config, "workerinput"):
        costs = Counter()
        for item in items:
            costs[item.path] += max([PLAIN_COST, *(COSTS.get(mark.name, 0) for mark in item.iter_markers())])
        items.sort(key=lambda item: (-costs[item.path], item.path))


def pytest_addoption(parser):
    parser.addoption("--require-browser", action="store_true", help="fail, rather than skip, browser tests")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA GPU")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.get_closest_marker("browser") and item.config.getoption("--require-browser"):
        report.outcome = "failed"
        report.longrepr = f"--require-browser forbids this skip: {report.longrepr}"
    return report


def private_cache(tmp_path_factory):
    """Keep tests, and the processes they start, out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EXPLORER_CACHE", os.fspath(tmp_path_factory.mktemp("cache")))
        yield


cache_of_the_run = pytest.fixture(private_cache, scope="session", autouse=True)
# Each capture lists the whole cache, so one cache for all files would slow the later ones.
cache_of_the_file = pytest.fixture(private_cache, scope="module", autouse=True)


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
    from traitlets.config import Config

    from explorer import Session

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    shell = InteractiveShell.instance(config=Config({"HistoryManager": {"hist_file": ":memory:"}}))
    yield shell
    for value in shell.user_ns.values():
        if isinstance(value, Session):
            value.close()
    shell.restore_sys_module_state()
    InteractiveShell.clear_instance()
