"""An option that is passed overrides a `Checkpoint`'s, also when it is the default."""

import pytest
from torch import nn

from explorer import Checkpoint, ExplorerError, read_checkpoint
from tests.checkpoints.models import assert_loads, assert_refused, save, trained, weights


def test_strict(tmp_path):
    path = save(tmp_path / "a.pt", weights() | {"spare.weight": weights()["out.weight"]})
    assert_loads(Checkpoint(path, strict=False))
    assert_loads(Checkpoint(path), strict=False)
    assert_refused(Checkpoint(path, strict=False), "spare.weight", strict=True)


def test_allow_pickle(tmp_path):
    checkpoint = Checkpoint(save(tmp_path / "a.pt", trained()), allow_pickle=True)
    assert_loads(checkpoint)
    assert_refused(checkpoint, "allow_pickle", allow_pickle=False)
    with pytest.raises(ExplorerError, match="allow_pickle"):
        read_checkpoint(checkpoint, allow_pickle=False)


def test_key(tmp_path):
    checkpoint = Checkpoint(save(tmp_path / "a.pt", {"model": weights(1), "ema": weights(2)}), key="ema")
    assert_loads(checkpoint, weights(2))
    assert_loads(checkpoint, weights(1), key="model")
    assert_refused(checkpoint, "key=", key=None)


def test_rename(tmp_path):
    checkpoint = Checkpoint(save(tmp_path / "a.pt", nn.Linear(2, 2).state_dict()), rename={"bias": "shift"})
    assert set(read_checkpoint(checkpoint)) == {"weight", "shift"}
    assert set(read_checkpoint(checkpoint, rename=None)) == {"weight", "bias"}
