import importlib.util
import sys

import lightning
import pytest
import torch

from explorer import ExplorerError
from explorer.lightning import ExplorerCallback, compat


def import_afresh():
    spec = importlib.util.spec_from_file_location("fresh", compat.__file__)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def test_without_lightning_the_import_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "lightning.pytorch", None)
    monkeypatch.setitem(sys.modules, "pytorch_lightning", None)
    with pytest.raises(ImportError, match="pip install lightning") as caught:
        import_afresh()
    assert isinstance(caught.value, ExplorerError)


def test_one_namespace_is_enough(monkeypatch):
    monkeypatch.setitem(sys.modules, "pytorch_lightning", None)
    assert import_afresh().Callback.__bases__ == (lightning.Callback,)


@pytest.mark.parametrize(
    ("package", "version", "message"),
    [(lightning, "2.1.4", r"lightning 2\.2 or later, and this is 2\.1\.4"), (torch, "2.0.1+cu118", r"torch 2\.1 or")],
)
def test_older_versions_are_refused_when_the_fit_is_set_up(monkeypatch, package, version, message):
    trainer = lightning.Trainer(accelerator="cpu", logger=False)
    monkeypatch.setattr(package, "__version__", version)
    with pytest.raises(ExplorerError, match=message):
        ExplorerCallback().setup(trainer, lightning.LightningModule(), "fit")
