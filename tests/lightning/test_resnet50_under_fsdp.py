"""The case of the notebook: hooks in on_fit_end fail under FSDPStrategy, and the callback gives the true embeddings."""

import numpy as np
import pytest
import timm
import torch
from numpy.testing import assert_allclose, assert_array_equal

from explorer import Session, gather_state_dict
from explorer.demo import load_digits
from explorer.lightning import ExplorerCallback
from notebooks.train_with_fsdp import Classifier, ColorDigits, DigitData, embed_by_hand, make_trainer
from tests.ranks import run_ranks


class ByHand(Classifier):
    def on_fit_end(self):
        embed_by_hand(self, torch.zeros(2, 3, 28, 28))


class Gathers(Classifier):
    def on_train_end(self):
        self.gathered = gather_state_dict(self.trainer.strategy.model)


def fit_by_hand_then_with_the_callback(folder, digits):
    options = {"max_epochs": 1, "limit_val_batches": 0}
    with pytest.raises(RuntimeError) as caught:
        make_trainer(folder / "by hand", [], **options).fit(ByHand(), DigitData(digits))
    make_trainer(folder, [ExplorerCallback(layers=["global_pool"])], **options).fit(
        model := Gathers(), DigitData(digits)
    )
    return str(caught.value), model.gathered


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, digits = tmp_path_factory.mktemp("resnet50"), load_digits()
    # One short step of training; then a full batch of 64 and a short one.
    digits = digits.subset(np.r_[np.flatnonzero(~digits.held_out)[:8], np.flatnonzero(digits.held_out)[:70]])
    return folder, digits.subset(digits.held_out), run_ranks(fit_by_hand_then_with_the_callback, folder, digits)


def test_calling_the_model_in_on_fit_end_fails_on_both_ranks(run):
    for error, _ in run[2]:
        assert "weight should have at least three dimensions" in error


def test_the_callbacks_embeddings_equal_an_unwrapped_models(run):
    folder, digits, ((_, state), _) = run
    plain = timm.create_model("resnet50", num_classes=10, in_chans=3, drop_rate=0.3).eval()
    plain.load_state_dict({name.removeprefix("model."): tensor for name, tensor in state.items()})
    with torch.no_grad():
        expected = plain.global_pool(plain.forward_features(torch.stack([item[0] for item in ColorDigits(digits)])))
        predictions = plain.fc(expected).argmax(1)
    assert expected.std(0).max() > 0.01, "the rows should differ"

    session = Session.open(folder / "logs" / "version_0" / "explorer")
    assert_allclose(session.activations("global_pool"), expected, rtol=1e-4, atol=1e-5)
    assert_array_equal(session.samples["label"], digits.labels)
    assert_array_equal(session.samples["prediction"], predictions)
    assert_allclose(np.asarray(session.thumbnail(69).convert("L")), digits.images[69], atol=1)
    (tensor,) = folder.glob("logs/version_0/projector/tensor-*.tsv")
    assert_array_equal(np.loadtxt(tensor, np.float32), session.activations("global_pool"))
