import sys

import pytest
import torch


@pytest.fixture(autouse=True)
def nothing_compiled():
    """Once a process has used torch.compile, the monitor keeps all its hooks on, and so takes no short way."""
    if dynamo := sys.modules.get("torch._dynamo.utils"):
        dynamo.counters.clear()


@pytest.fixture(autouse=True)
def seeded():
    """Layers that a test builds get the same weights, whichever tests ran before it."""
    torch.manual_seed(0)
