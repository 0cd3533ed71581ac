"""The callback under each strategy, against one plain model that runs the trained weights."""

import warnings
from pathlib import Path

import lightning.pytorch as pl
import numpy as np
import pytest
import pytorch_lightning
import torch
import torch.distributed as dist
from numpy.testing import assert_allclose
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader, Dataset

from explorer import ExplorerError, Session, gather_state_dict
from explorer.lightning import ExplorerCallback
from tests.demo.pages import page_data
from tests.ranks import cpu_fsdp_strategy, run_ranks
from tests.recording.distributed.models import Block, fresh_net, fsdp2, needs_fsdp2, pictures, plain_rows

COUNT = 21
IMAGES, LABELS = pictures(COUNT).tensors


class Steps:
    """Shuffles, augments and drops out, so that a stray random number changes the weights."""

    def __init__(self):
        super().__init__()
        self.net = fresh_net()

    def training_step(self, batch, index):
        return nn.functional.cross_entropy(self.net(batch[0] + np.random.rand() / 10), batch[1])

    def validation_step(self, batch, index):
        self.net(batch[0])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)

    def train_dataloader(self):
        return DataLoader(pictures(24), 6, shuffle=True)

    def val_dataloader(self):
        return DataLoader(pictures(COUNT), 4)


class Classifier(Steps, pl.LightningModule):
    def forward(self, images):
        return self.net(images)


class WithoutForward(Steps, pl.LightningModule):
    pass


class OldName(Steps, pytorch_lightning.LightningModule):
    pass


class ShardsItself(Classifier):
    def configure_model(self):
        fsdp2(self.net, self.device_mesh["data_parallel"])


class Weights(pl.Callback):
    """The weights at the end of each epoch."""

    def __init__(self):
        self.epochs = []

    def on_train_epoch_end(self, trainer, module):
        state = gather_state_dict(trainer.strategy.model)
        self.epochs.append({name.removeprefix("net."): tensor for name, tensor in state.items()})


def make_trainer(folder, *callbacks, package=pl, **options):
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "enable_checkpointing": False}
    defaults = {"accelerator": "cpu", "devices": 1, "logger": False, "max_epochs": 2, "default_root_dir": folder}
    return package.Trainer(callbacks=list(callbacks), **quiet | defaults | options)


def fit(folder, *callbacks, module=Classifier, resume=None, **options):
    weights, model = Weights(), module()
    np.random.seed(0)
    make_trainer(folder, *callbacks, weights, **options).fit(model, ckpt_path=resume)
    return weights.epochs


def assert_rows(session, state, images=IMAGES, tolerance=1e-5):
    rows = plain_rows(state, images, ["mlp"])["mlp"]
    assert_allclose(session.activations("mlp"), rows, rtol=0, atol=tolerance * np.abs(rows).max())


SETUPS = {
    "one device": dict,
    "one device bf16": lambda: {"precision": "bf16-mixed"},
    "one device float64": lambda: {"precision": "64-true"},
    "ddp": lambda: {"strategy": "ddp"},
    "ddp bf16": lambda: {"strategy": "ddp", "precision": "bf16-mixed"},
    "fsdp": lambda: {"strategy": cpu_fsdp_strategy(auto_wrap_policy={Block})},
    "fsdp without forward": lambda: {"strategy": cpu_fsdp_strategy(), "module": WithoutForward},
    "fsdp bf16": lambda: {"strategy": cpu_fsdp_strategy(auto_wrap_policy={Block}), "precision": "bf16-mixed"},
    "model parallel": lambda: {"strategy": pl.strategies.ModelParallelStrategy(2, 1), "module": ShardsItself},
    "model parallel bf16": lambda: SETUPS["model parallel"]() | {"precision": "bf16-mixed"},
}


def fit_with_and_without(setup, folder):
    devices = dist.get_world_size()
    callback = ExplorerCallback(layers=["mlp"], every_n_epochs=1)
    return fit(folder, callback, devices=devices, **SETUPS[setup]()), fit(folder, devices=devices, **SETUPS[setup]())


@pytest.mark.parametrize("setup", [pytest.param(name, marks=[needs_fsdp2] * ("parallel" in name)) for name in SETUPS])
def test_each_epoch_is_captured_and_the_weights_are_bit_for_bit_those_without_it(tmp_path, setup):
    ranks = 1 if "one device" in setup else 2
    watched, unwatched = run_ranks(fit_with_and_without, setup, tmp_path, ranks=ranks)[0]
    assert_close(watched, unwatched, rtol=0, atol=0)
    session = Session.open(tmp_path / "explorer")
    assert session.checkpoints == [f"epoch=0-step={4 // ranks}", f"epoch=1-step={8 // ranks}"]
    assert session.samples["label"].tolist() == LABELS.tolist()
    for name, state in zip(session.checkpoints, watched, strict=True):
        assert_rows(session.at(name), state, tolerance=0.03 if "bf16" in setup else 1e-5)


class Fragile(Dataset, pl.Callback):
    """Its item 17 is unreadable on the last rank during the second epoch."""

    broken = False

    def __len__(self):
        return COUNT

    def __getitem__(self, item):
        if self.broken and item == 17:
            raise OSError("stale file handle")
        return IMAGES[item], LABELS[item]

    def on_train_epoch_start(self, trainer, module):
        self.broken = trainer.current_epoch == 1 and trainer.global_rank == trainer.world_size - 1
        if trainer.current_epoch == 2 and trainer.is_global_zero:
            # Where the third capture's folder should go.
            Path(trainer.default_root_dir, "explorer", "epoch=2-step=6").touch()


def fit_through_errors(folder):
    data = Fragile()
    callback = ExplorerCallback(layers=["mlp"], data=data, every_n_epochs=1)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        epochs = fit(folder, data, callback, devices=2, max_epochs=4, strategy=cpu_fsdp_strategy())
    return epochs, [str(warning.message) for warning in caught if "ExplorerCallback" in str(warning.message)]


def test_a_data_or_disk_error_in_a_later_capture_warns_and_the_run_goes_on(tmp_path):
    (epochs, (data, disk)), (_, elsewhere) = run_ranks(fit_through_errors, tmp_path)
    assert "epoch=1-step=4" in data
    assert "on rank 1: item 17" in data
    assert "epoch=2-step=6 is a file" in disk
    assert elsewhere == []
    session = Session.open(tmp_path / "explorer")
    assert session.checkpoints == ["epoch=0-step=2", "epoch=3-step=8"]
    assert_rows(session, epochs[3])


def fit_a_wrong_layer(folder):
    trainer = make_trainer(folder, ExplorerCallback(layers=["prototype"]), devices=2, strategy=cpu_fsdp_strategy())
    with pytest.raises(ExplorerError, match=r"Did you mean 'net\.prototypes'"):
        trainer.fit(Classifier())
    return trainer.global_step


def test_a_wrong_layer_fails_on_every_rank_before_the_first_step(tmp_path):
    assert run_ranks(fit_a_wrong_layer, tmp_path) == [0, 0]


class TwoLoaders(Classifier):
    def val_dataloader(self):
        return [super().val_dataloader()] * 2


class NoLoader(Classifier):
    val_dataloader = pl.LightningModule.val_dataloader


class TwoNetworks(WithoutForward):
    def __init__(self):
        super().__init__()
        self.teacher = fresh_net()


@pytest.mark.parametrize(
    ("module", "options", "message"),
    [
        (TwoLoaders, {}, "2 validation loaders"),
        (NoLoader, {}, "no validation loader"),
        (TwoNetworks, {}, r"forward=lambda module, batch: module\.net"),
        (Classifier, {"layers": ["stem"], "pool": "cls"}, "is a feature map"),
        (Classifier, {"metadata": {"weight": [1, 2]}}, "metadata"),
        (Classifier, {"folder": Path(__file__, "run")}, "cannot write"),
        (Classifier, {"data": iter([(IMAGES, LABELS)]), "every_n_epochs": 1}, "only once"),
    ],
)
def test_what_could_never_work_fails_before_the_first_step(tmp_path, module, options, message):
    trainer = make_trainer(tmp_path, ExplorerCallback(**options), limit_val_batches=0)
    with pytest.raises(ExplorerError, match=message):
        trainer.fit(module())
    assert trainer.global_step == 0


@pytest.mark.parametrize("options", [{"every_n_epochs": 0}, {"layer": "mlp"}, {"pool": "median"}, {"folder": "s3://b"}])
def test_bad_options_are_refused_at_once(options):
    with pytest.raises(ExplorerError, match=next(iter(options))):
        ExplorerCallback(**options)


class Normalizes(Classifier):
    def on_after_batch_transfer(self, batch, index):
        return batch[0] * 3 + self.trainer.training, batch[1]

    def forward(self, images):
        self.log("stray", 1.0)
        return self.net(images)


def test_batch_hooks_run_as_in_validation_and_nothing_is_logged(tmp_path):
    callback = ExplorerCallback(layers=["mlp"], every_n_epochs=1)
    epochs = fit(tmp_path, callback, module=Normalizes)
    session = Session.open(callback.folder)
    for name, state in zip(session.checkpoints, epochs, strict=True):
        assert_rows(session.at(name), state, IMAGES * 3)


def test_a_generator_loses_nothing_to_the_rehearsal(tmp_path):
    callback = ExplorerCallback(layers="mlp", data=iter(list(DataLoader(pictures(COUNT), 4))), folder=tmp_path / "here")
    epochs = fit(tmp_path, callback)
    assert_rows(Session.open(tmp_path / "here"), epochs[-1])


class Lazy(Classifier):
    def __init__(self):
        super().__init__()
        self.net.prototypes = nn.LazyLinear(5)


def test_lazy_layers_get_the_weights_that_they_would_without_it(tmp_path):
    options = {"module": Lazy, "num_sanity_val_steps": 0}
    watched = fit(tmp_path, ExplorerCallback(layers=["mlp"]), **options)
    assert_close(watched, fit(tmp_path, **options), rtol=0, atol=0)


def test_a_new_run_sets_earlier_captures_aside_and_a_resumed_one_carries_on(tmp_path):
    callback = ExplorerCallback(layers=["mlp"], every_n_epochs=2)
    fit(tmp_path, callback, max_epochs=5)
    assert Session.open(callback.folder).checkpoints == ["epoch=1-step=8", "epoch=3-step=16", "epoch=4-step=20"]
    fit(tmp_path, callback, max_epochs=1, enable_checkpointing=True)
    fit(tmp_path, callback, max_epochs=2, resume=next(tmp_path.rglob("*.ckpt")))
    assert Session.open(callback.folder).checkpoints == ["epoch=0-step=4", "epoch=1-step=8"]
    assert len(Session.open(callback.folder / "earlier-1").checkpoints) == 3


def test_a_run_that_stops_within_an_epoch_is_captured_where_it_stopped(tmp_path):
    callback = ExplorerCallback(layers=["mlp"], every_n_epochs=1)
    epochs = fit(tmp_path, callback, max_epochs=-1, max_steps=6)
    session = Session.open(callback.folder)
    assert session.checkpoints == ["epoch=0-step=4", "epoch=1-step=6"]
    assert_rows(session, epochs[-1])


def test_it_serves_pytorch_lightning_and_writes_the_page_and_the_projectors_files(tmp_path):
    logger = pytorch_lightning.loggers.TensorBoardLogger(tmp_path, name="logs")
    callback = ExplorerCallback(layers=["mlp"], every_n_epochs=1, html=True)
    make_trainer(tmp_path, callback, package=pytorch_lightning, logger=logger).fit(model := OldName())
    logs = tmp_path / "logs" / "version_0"
    assert_rows(Session.open(logs / "explorer"), model.net.state_dict())
    config = (logs / "projector_config.pbtxt").read_text()
    assert '"net.mlp:00004"' in config
    assert '"net.mlp:00008"' in config
    assert page_data(logs / "explorer" / "explorer.html")["catalog"]["checkpoints"] == [
        "epoch=0-step=4",
        "epoch=1-step=8",
    ]
