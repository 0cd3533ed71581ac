import os
import shutil

import pytest
import torch

from tests.ranks import run_ranks


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """A folder of checkpoints of `trained()`, written by real runs on two, three and four ranks."""
    if torch.__version__ < "2.6":
        pytest.skip("saving these layouts needs torch 2.6")
    from tests.checkpoints import saving

    root = tmp_path_factory.mktemp("saved")
    run_ranks(saving.on_three_ranks, root, ranks=3)
    run_ranks(saving.on_four_ranks, root, ranks=4)
    run_ranks(saving.with_lightning, root, ranks=2)
    return root


@pytest.fixture
def copy_of(saved, tmp_path):
    """Gives a copy of a saved folder, to damage."""
    return lambda name: shutil.copytree(saved / name, tmp_path / name)


@pytest.fixture
def rounds():
    """How many times each reader is fuzzed."""
    return int(os.environ.get("EXPLORER_FUZZ_ROUNDS", "30"))
