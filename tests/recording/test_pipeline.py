"""What makes a pass fast must leave its results and its errors as they would be."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader

from explorer import ExplorerError, Session
from explorer.modules import large_tensors
from explorer.recording.fetching import fetched
from explorer.recording.survey.main_layers import _thinned
from tests.models import Lazy, assert_rows, mlp, vectors


@pytest.mark.parametrize("shape", [(3, 120, 200), (1, 131, 97)])
def test_a_batch_of_photos_shrinks_as_pillow_shrinks_each(shape):
    photos = torch.randint(256, (5, *shape), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    session = Session(nn.Sequential(nn.AdaptiveAvgPool2d(2)), photos / 127.5 - 1)
    for row, photo in enumerate(photos):
        found = session.thumbnail(row)
        wanted = Image.fromarray(photo.permute(1, 2, 0).squeeze().numpy()).resize(found.size, Image.Resampling.BILINEAR)
        assert np.abs(np.asarray(found, int) - np.asarray(wanted)).max() <= 1


def test_tensors_of_any_type_come_back_whole_from_one_transfer():
    tensors = [torch.rand(3, 4).T, torch.rand(5, 7)[:1, 2], torch.arange(15, dtype=torch.uint8).view(5, 3)]
    for found, tensor in zip(fetched(tensors), tensors, strict=True):
        assert found.dtype == tensor.dtype
        assert found.equal(tensor)


@pytest.mark.parametrize("form", ["tensor", "data set", "loader"])
def test_large_batches_are_copies_that_a_model_may_overwrite(form, monkeypatch):
    monkeypatch.setattr(large_tensors, "_LARGE", 1)
    x = vectors()[0]
    model, kept, items = (
        nn.Sequential(nn.ReLU(inplace=True), mlp(seed=len(form))),
        x.clone(),
        Lazy(len(x), x.__getitem__),
    )
    session = Session(model, {"tensor": x, "data set": items, "loader": DataLoader(items, 5)}[form])
    assert x.equal(kept)
    assert_rows(session.activations("(input)"), kept)
    assert_rows(session.activations("1.2"), model(kept))


def test_an_item_that_fails_while_it_is_read_ahead_is_named_as_any_other():
    x = vectors(400)[0]
    with pytest.raises(ExplorerError, match=r"^item 9 of the data set failed to load \(ZeroDivisionError"):
        Session(mlp(), Lazy(400, lambda item: x[item] * (1 / (item - 9))), batch_size=8)


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.sets(st.integers(0, 90), min_size=1, max_size=50), st.sets(st.integers(0, 90), max_size=15))
def test_main_layers_are_thinned_by_the_smallest_gap(blocks, needed):
    wanted = sorted(blocks)
    while len(wanted) > 12 and (inner := [at for at in range(1, len(wanted) - 1) if wanted[at] not in needed]):
        del wanted[min(inner, key=lambda at: wanted[at + 1] - wanted[at - 1])]
    assert _thinned(sorted(blocks), needed) == wanted
