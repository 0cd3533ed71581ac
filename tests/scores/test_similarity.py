import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

from explorer.scores import similarity
from tests.scores.cases import noise, textbook_cka


def cka(*layers):
    finite = [np.isfinite(layer).all(axis=1) for layer in layers]
    return similarity.linear_cka([layer.astype(np.float32) for layer in layers], np.arange(len(layers[0])), finite)[0]


@pytest.mark.parametrize("tile", [1 << 24, 3000])
@pytest.mark.parametrize("widths", [(1, 7, 60), (5, 400, 900)], ids=["narrow", "wide"])
def test_it_is_the_textbook_formula_however_it_is_tiled(monkeypatch, widths, tile):
    monkeypatch.setattr(similarity, "TILE_VALUES", tile)
    layers = [np.maximum(noise(101, 6) @ noise(6, width, width), 0) + 3 for width in widths]
    assert_allclose(cka(*layers), [[textbook_cka(x, y) for y in layers] for x in layers], atol=1e-5)


def test_rotation_scale_and_offset_do_not_matter():
    x = noise(200, 10) * np.arange(10)
    rotated = x @ np.linalg.qr(noise(10, 10, 1))[0]
    assert_allclose(cka(x, rotated, x * 1e36, x * 1e-36, x + 1e4), 1, atol=1e-5)


def test_a_broken_layer_spoils_no_other_pair():
    x = noise(80, 5)
    y, z = np.tanh(x), np.abs(x)
    z[:30, 0] = np.nan
    found = cka(x, z, np.full_like(x, np.inf), np.full_like(x, 0.1), y)
    assert found[0, 4] == found[4, 0] == pytest.approx(textbook_cka(x, y), abs=1e-5)
    assert found[4, 1] == found[1, 4] == pytest.approx(textbook_cka(y[30:], z[30:]), abs=1e-5)
    assert np.isnan(found[2:4]).all() and np.isnan(found[:, 2:4]).all()


@pytest.mark.parametrize(("rows", "width"), [(10_000, 20), (1500, 1500)])
def test_memory_stays_far_below_one_gram_matrix(monkeypatch, rows, width):
    monkeypatch.setattr(similarity, "TILE_VALUES", 1 << 17)
    layers = [noise(rows, width, seed) for seed in range(2)]
    tracemalloc.start()
    similarity.linear_cka(layers, np.arange(rows), [np.ones(rows, bool)] * 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6e6 < rows * rows * 4


def test_similarity_is_cka_by_name_and_warns_of_its_bias(study_of):
    layers = {"a": noise(50, 4), "<b>": np.tanh(noise(50, 4)), "c": noise(50, 9, 1)}
    layers["<b>"] = layers["<b>"] @ noise(4, 80)
    found = study_of(layers).similarity(["c", "a", "<b>"])
    assert list(found.index) == list(found.columns) == ["c", "a", "<b>"]
    assert_allclose(found, [[textbook_cka(layers[i], layers[j]) for j in found] for i in found], atol=1e-5)
    assert "'<b>', features outnumber rows" in repr(found) and "<b>" not in found._repr_html_()
