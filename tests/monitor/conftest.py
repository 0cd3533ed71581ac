import sys

import pytest


@pytest.fixture(autouse=True)
def nothing_compiled():
    """Once a process has used torch.compile, the monitor keeps all its hooks on, and so takes no short way."""
    if dynamo := sys.modules.get("torch._dynamo.utils"):
        dynamo.counters.clear()
