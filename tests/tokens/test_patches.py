"""The truth is a plain hook's tensor, indexed as each family is known to lay out its positions."""

import numpy as np
import pytest
import timm
import torch
import transformers as hf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn

from explorer import ExplorerError, Session
from explorer.data.token_rows import choose_tokens
from explorer.projection.outsized import outsized_rows

PICTURES = torch.rand(6, 3, 32, 64, generator=torch.Generator().manual_seed(0))


def hooked(model, layer, pictures=PICTURES):
    found = []
    hook = model.get_submodule(layer).register_forward_hook(lambda _, __, output: found.append(output))
    with torch.no_grad():
        model.eval()(pictures)
    hook.remove()
    return (found[0][0] if isinstance(found[0], tuple) else found[0]).numpy()


def cells(tokens):
    return tokens.samples[["source_row", "grid_y", "grid_x"]].to_numpy().T


def convolutions():
    torch.manual_seed(0)
    stages = nn.Conv2d(3, 5, 4, 4), nn.Conv2d(5, 6, 2, 2), nn.Conv2d(6, 7, 2, 2)
    return nn.Sequential(*stages, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(7, 2))


def test_a_row_is_the_same_cell_as_the_resolution_falls(capsys):
    model = convolutions()
    tokens = Session(model, (PICTURES, torch.arange(6) % 2), batch_size=6).tokens()
    item, y, x = cells(tokens)
    assert (len(item), y.max(), x.max()) == (6 * 8 * 16, 7, 15)
    for stage, step in (("0", 1), ("1", 2), ("2", 4)):
        assert_array_equal(tokens.activations(stage), hooked(model, stage)[item, :, y // step, x // step])
    assert "one vector an item, and no positions" in capsys.readouterr().out
    with pytest.raises(ExplorerError, match="'5' has one vector an item"):
        tokens.activations("5")


def test_class_and_register_tokens_are_no_rows(capsys):
    sizes = {"img_size": (32, 64), "patch_size": 8, "embed_dim": 12, "depth": 2, "num_heads": 2}
    model = timm.models.VisionTransformer(**sizes, reg_tokens=4, num_classes=3).eval()
    tokens = Session(model, PICTURES).tokens(limit=100)
    item, y, x = cells(tokens)
    assert (len(item), y.max(), x.max()) == (100, 3, 7)
    assert_allclose(tokens.activations("blocks.1"), hooked(model, "blocks.1")[item, 5 + y * 8 + x], atol=1e-6)
    assert "register tokens (5 a picture)" in capsys.readouterr().out


def test_the_stages_of_a_swin_line_up():
    config = hf.SwinConfig(image_size=(32, 64), embed_dim=6, depths=[1, 1], num_heads=[1, 2], window_size=2)
    model = hf.SwinModel(config).eval()
    tokens = Session(model, PICTURES).tokens()
    item, y, x = cells(tokens)
    for stage, step in ((0, 1), (1, 2)):
        layer = f"encoder.layers.{stage}.blocks.0"
        wanted = hooked(model, layer)[item, y // step * (16 // step) + x // step]
        assert_allclose(tokens.activations(layer), wanted, atol=1e-6)


def test_masks_become_the_labels_of_the_cells():
    model, masks = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.Conv2d(4, 3, 1)), torch.zeros(6, 32, 64).long()
    masks[:, :, 21:] = 1
    masks[:, 24:, 40:] = 2
    masks[:, :8, :8] = 255
    tokens = Session(model, (PICTURES, masks)).tokens(grid=(4, 8), class_names=["sky", "road", "car"])
    item, y, x = cells(tokens)
    wanted = np.select([(y == 0) & (x == 0), (y == 3) & (x >= 5), x >= 3], ["none", "car", "road"], "sky")
    assert tokens.samples["label_name"].astype(object).fillna("none").tolist() == wanted.tolist()
    assert tokens.samples["prediction"].tolist() == hooked(model, "1").argmax(1)[item, 8 * y + 4, 8 * x + 4].tolist()


@pytest.mark.parametrize("form", [torch.clone, list, lambda masks: masks.byte().numpy()[:, ::-1]])
def test_a_function_gives_the_masks(form):
    masks = (torch.arange(64) // 16 + torch.arange(6)[:, None, None]).expand(6, 32, 64)
    session = Session(convolutions(), {"image": PICTURES, "regions": masks}, batch_size=4)
    tokens = session.tokens(grid=(2, 4), labels=lambda batch: form(batch["regions"]))
    item, _, x = cells(tokens)
    assert tokens.samples["label"].tolist() == (item + x).tolist()


def test_a_picture_is_saved_once_and_its_thumbnail_outlines_the_patch(tmp_path):
    tokens = Session(convolutions(), PICTURES).tokens(rows=[4], grid=(2, 4))
    saved = Session.open(tokens.save(tmp_path / "saved"))
    assert saved._source.samples.tokens.pictures.shape == (1, 32, 64, 3)
    shown, wanted = np.asarray(saved.thumbnail(6)).astype(int), PICTURES[4].permute(1, 2, 0).numpy() * 255
    down, across = np.nonzero(np.abs(shown - wanted).max(2) > 3)
    assert (down.min(), across.min(), across.max()) == (15, 31, 48)


def test_pictures_of_several_sizes_are_refused():
    data = [(PICTURES[row, :, : 32 - 16 * (row > 3)], 0) for row in range(6)]
    with pytest.raises(ExplorerError, match="pictures of one size"):
        Session(convolutions(), data, batch_size=1).tokens()


def test_arrays_keep_their_meaning_and_offer_their_tokens():
    array = np.random.default_rng(0).normal(size=(5, 7, 3)).astype(np.float32)
    array[2, 4:] = 0
    session = Session.from_arrays({"a": array, "pooled": array[:, 0]}, labels=list("abcde"))
    assert_array_equal(session.activations("a"), array.reshape(5, 21))
    tokens = session.tokens()
    assert tokens.layers == ["a"]
    assert_array_equal(tokens.activations("a"), array[array.any(2)])
    patches = session.tokens(grid=(2, 3), rows=[0, 4])
    item, y, x = cells(patches)
    assert_array_equal(patches.activations("a"), array[item, 1 + 3 * y + x])
    assert patches.samples["label"].tolist() == ["a"] * 6 + ["e"] * 6


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 9), min_size=1, max_size=80).filter(any), st.integers(1, 400))
def test_a_sample_has_as_many_distinct_tokens_as_the_limit_allows(counts, limit):
    items, numbers = choose_tokens(np.array(counts), limit)
    pairs = list(zip(items.tolist(), numbers.tolist(), strict=True))
    assert pairs == sorted(set(pairs))
    assert len(pairs) == min(limit, sum(counts))
    assert all(0 <= number < counts[item] for item, number in pairs)


def test_norms_that_merely_vary_set_next_to_nothing_aside():
    rows = np.random.default_rng(0).lognormal(sigma=1, size=(5000, 1)).astype(np.float32)
    assert outsized_rows(rows, np.ones(5000, bool), 0.1).sum() <= 5


def test_token_mixing_has_no_patches_though_it_has_as_many_channels():
    sizes = {"img_size": (32, 64), "patch_size": 16, "embed_dim": 8, "num_blocks": 2}
    model = timm.models.MlpMixer(3, **sizes).eval()
    session = Session(model, PICTURES)
    tokens = session.tokens()
    item, y, x = cells(tokens)
    for layer in ("blocks.0", "blocks.1.mlp_channels", "blocks.1"):
        assert_allclose(tokens.activations(layer), hooked(model, layer)[item, y * 4 + x], atol=1e-6)
    assert not [name for name in tokens.layers if "mlp_tokens" in name]
    with pytest.raises(ExplorerError, match="positions in the input cannot be told"):
        tokens.activations("blocks.1.mlp_tokens")
    with pytest.raises(ExplorerError, match=r"blocks\.1\.mlp_tokens"):
        session.explain(0, target=0, layer="blocks.1.mlp_tokens")


class TimeMixer(nn.Module):
    """As many steps as features, and no residual to show which are which."""

    def __init__(self):
        super().__init__()
        self.embed, self.across, self.along = nn.Linear(3, 6), nn.Linear(6, 6), nn.Linear(6, 6)

    def forward(self, x):
        return self.along(self.across(self.embed(x).mT.contiguous()).relu().mT).mean(1)


def test_a_layer_across_the_steps_of_a_sequence_has_no_row_for_each():
    model, series = TimeMixer(), PICTURES[:, 0, :6, :3]
    tokens = Session(model, series).tokens()
    assert_allclose(tokens.activations("along"), hooked(model, "along", series).reshape(-1, 6), atol=1e-6)
    with pytest.raises(ExplorerError, match="works across the positions"):
        tokens.activations("across")
