"""The model gets all of a batch that is meant for it, and the user hears of any part that it does not get."""

import lightning
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from explorer import ExplorerError, Session, capture
from tests.models import assert_rows, mlp, vectors

X, Y = vectors()
EXTRA = X.flip(1)


class Conditioned(nn.Linear):
    def forward(self, x, condition=None):
        return super().forward(x if condition is None else x + condition.reshape(len(x), -1))


class Keywords(Conditioned):
    def forward(self, x, **more):
        return super().forward(x, **more)


class Pair(nn.Linear):
    def forward(self, pair):
        return super().forward(pair[0] * pair[1])


class NeedsLabel(nn.Linear):
    def forward(self, x, y):
        return super().forward(x + y[:, None])


@pytest.mark.parametrize(
    ("kind", "data", "arguments"),
    [
        (Conditioned, (X, EXTRA, Y), (X, EXTRA)),
        (Conditioned, (X, EXTRA[:, 0], Y), (X, EXTRA[:, 0])),
        (Conditioned, (X, Y, torch.arange(23)), (X,)),
        (Conditioned, {"image": X, "condition": EXTRA, "label": Y}, (X, EXTRA)),
        (Pair, ((X, EXTRA), Y), ((X, EXTRA),)),
        (NeedsLabel, {"x": X, "y": Y}, (X, Y)),
    ],
)
def test_entries_reach_the_arguments_that_they_are_for(kind, data, arguments, recwarn):
    model = kind(6, 3)
    session = Session(model, data)
    assert_rows(session.activations("(output)"), model(*arguments))
    assert session.samples["label"].tolist() == Y.tolist()
    assert not recwarn


def test_other_keywords_are_offered_and_left_out_with_a_warning_if_the_model_fails_on_them():
    model = Keywords(6, 3)
    assert_rows(Session(model, {"x": X, "condition": EXTRA}).activations("(output)"), model(X, condition=EXTRA))
    with pytest.warns(UserWarning, match="'offsets'.*not given to the model"):
        assert_rows(Session(model, {"x": X, "offsets": EXTRA}).activations("(output)"), model(X))


@pytest.mark.parametrize("name", ["mask", "lengths"])
def test_a_last_entry_that_is_a_mask_or_lengths_is_no_label(name):
    class Summing(nn.Linear):
        def forward(self, x, mask=None):
            return super().forward(x if mask is None else x * mask[..., None]).sum(1)

    class Counting(Summing):
        def forward(self, x, lengths=None):
            return super().forward(x, None if lengths is None else torch.arange(x.shape[1]) < lengths[:, None])

    x, lengths = torch.randn(9, 4, 6), torch.arange(9) % 4 + 1
    model = {"mask": Summing, "lengths": Counting}[name](6, 4, bias=False)
    second = lengths if name == "lengths" else (torch.arange(4) < lengths[:, None]).long()
    session = Session(model, (x, second))
    assert_rows(session.activations("(output)"), model(x, second))
    assert "label" not in session.samples


def test_an_entry_that_could_be_the_label_or_an_argument_is_refused():
    with pytest.raises(ExplorerError, match="could be the label, or the model's condition="):
        Session(Conditioned(6, 3), (X, Y % 2, Y))


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (Conditioned(6, 3), {"x": X, "context": EXTRA}, "'context'.*not given to the model"),
        (Conditioned(6, 6), (X, EXTRA), "taken as the label, not as condition="),
        (mlp(), (X, Y, Y % 2), "entry 2.*not used, and entry 1 is taken as the label"),
    ],
)
def test_a_doubtful_reading_of_the_batch_gets_a_warning(model, data, message):
    with pytest.warns(UserWarning, match=message):
        Session(model, data)


def test_an_entry_that_the_model_has_no_place_for_is_mentioned(capsys, recwarn, tmp_path):
    Session(mlp(), {"x": X, "label": Y, "weight": EXTRA[:, 0]}, cache=tmp_path)
    assert "'weight' (a number an item) is not given to the model" in capsys.readouterr().out
    assert not recwarn


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = mlp()

    def forward(self, x):
        return self.net(x)

    def on_before_batch_transfer(self, batch, dataloader_idx):
        return {"pixels": batch[0].add_(1), "class": batch[1]}

    def on_after_batch_transfer(self, batch, dataloader_idx):
        raise AssertionError("the data module's hook takes the place of this one")

    def predict_step(self, batch):
        return self(batch[0]), batch[1]


class Data(lightning.LightningDataModule):
    scale = 3

    def val_dataloader(self):
        return DataLoader(TensorDataset(X, Y + 1), batch_size=5)

    predict_dataloader = val_dataloader

    def transfer_batch_to_device(self, batch, device, dataloader_idx):
        return {key: value.to(device) for key, value in batch.items()}

    def on_after_batch_transfer(self, batch, dataloader_idx):
        return batch["pixels"] * self.scale + self.trainer.training, batch["class"] - 1


@pytest.mark.filterwarnings("ignore")
def test_batch_transfer_hooks_run_as_under_the_trainer(tmp_path):
    model, data = Module(), Data()
    sessions = [Session(model, data), Session.open(capture(model, data, tmp_path / "saved"))]
    assert model._trainer is data.trainer is None
    trainer = lightning.Trainer(logger=False, enable_progress_bar=False, accelerator="cpu", default_root_dir=tmp_path)
    outputs, labels = map(torch.cat, zip(*trainer.predict(model, datamodule=data), strict=True))
    for session in sessions:
        assert_rows(session.activations("net.2"), outputs)
        assert session.samples["label"].tolist() == labels.tolist() == Y.tolist()
    data.scale = 3.00001  # Too little for a few items to show.
    assert not (Session(model, data).activations("net.2") == sessions[0].activations("net.2")).all()
