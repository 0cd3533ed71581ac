"""What libraries and counters keep in a model for their own use is no change of model."""

import os
import subprocess
import sys

import lightning
import pytest
import torch
import torchmetrics
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from explorer import ExplorerError, Session
from tests.models import assert_rows

X, Y = torch.rand(20, 6, generator=torch.Generator().manual_seed(0)), torch.arange(20) % 3


def test_a_model_that_generates_text_has_one_hash_in_every_process():
    code = (
        "from explorer.base.hashing import digest; import transformers as hf;"
        "print(digest(hf.GenerationConfig.from_model_config(hf.GPT2Config())))"
    )
    hashes = {
        subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    }
    assert len(hashes) == 1


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.clip = nn.Linear(6, 3), nn.Hardtanh(-10, 10)

    def forward(self, x):
        return self.clip(self.first(x))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("part", ["a layer", "a method"])
def test_running_a_compiled_part_is_no_change_of_model(part):
    model = Scaled().eval()
    clip = model.clip
    if part == "a layer":
        model.clip = torch.compile(clip, backend="eager")
    else:
        model.forward = torch.compile(model.forward, backend="eager")
    session = Session(model, X, layers=["(output)"])
    model(X)
    assert_rows(session.activations("first"), model.first(X))
    clip.max_val = 20
    with pytest.raises(ExplorerError, match="max_val"):
        session.activations("first:input")


class Measured(lightning.LightningModule):
    """Code that calls `getattr` may read any attribute, so all of them are hashed."""

    def __init__(self):
        super().__init__()
        self.first, self.activation = nn.Linear(6, 3), "relu"
        self.accuracy = torchmetrics.Accuracy("multiclass", num_classes=3)

    def forward(self, x):
        return getattr(torch, self.activation)(self.first(x))

    def validation_step(self, batch):
        self.accuracy(self(batch[0]), batch[1])
        self.log("accuracy", self.accuracy)


@pytest.mark.filterwarnings("ignore:::lightning")
def test_validating_with_a_metric_is_no_change_of_model():
    model, loader = Measured(), DataLoader(TensorDataset(X, Y), 10)
    session = Session(model, loader, layers=["(output)"])
    lightning.Trainer(accelerator="cpu", logger=False, enable_progress_bar=False).validate(model, loader)
    model.accuracy.update(model(X), Y)
    assert_rows(session.activations("first"), model.first(X))


def test_a_functions_count_of_its_calls_is_no_change_of_model():
    def augment(x):
        augment.calls += 1
        return x + torch.randn_like(x)

    class Augmented(Scaled):
        def forward(self, x):
            return super().forward(augment(x) if self.training else x)

    augment.calls, model = 0, Augmented()
    session = Session(model, X, layers=["(output)"])
    model(X)
    assert_rows(session.activations("first"), model.first(X))


def test_a_memo_on_a_function_is_no_change_of_model():
    def ones(rows):
        return ones.memo.setdefault(rows, torch.ones(rows, 1))

    class Memoized(Scaled):
        def forward(self, x):
            return super().forward(x * ones(len(x)))

    ones.memo, model = {}, Memoized()
    session = Session(model, X, layers=["(output)"])
    model(X[:13])
    assert_rows(session.activations("first"), model.first(X))
