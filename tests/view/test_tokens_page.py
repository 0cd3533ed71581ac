"""Tokens and patches in an exported page. tests/view/test_with_the_model.py has what needs a kernel."""

import numpy as np
import torch
from playwright.sync_api import expect
from sklearn.decomposition import PCA
from sklearn.metrics.pairwise import cosine_similarity
from torch import nn

from explorer import Session
from explorer.view import palette
from tests.view.screen import most_isolated

OUTLINE = [255, 214, 0]


def test_a_patch_is_outlined_lit_and_painted_in_its_picture(open_file, tmp_path):
    torch.manual_seed(0)
    pictures = torch.rand(3, 3, 24, 40)
    tokens = Session(nn.Sequential(nn.Conv2d(3, 6, 8, 8)), pictures).tokens()
    view = tokens.view("0", "pca")
    view.selection = [16, 17, 44]
    screen = open_file(tokens.export_html(tmp_path / "patches.html", methods="pca"))
    plain = (pictures.permute(0, 2, 3, 1).numpy() * 255).round()

    lit = screen.panel.get_by_test_id("lit-picture")
    expect(lit).to_have_count(2)
    untouched = np.abs(screen.pixels(lit.first) - plain[1]).max(2) <= 1
    assert np.array_equal(np.argwhere(untouched)[[0, -1]], [[0, 8], [7, 23]])

    spots = screen.spots(tokens.project("0", "pca"))
    (row,) = most_isolated(spots)
    item, y, x = row // 15, row % 15 // 5, row % 5
    assert screen.hover(spots[row]) == row
    outlined = np.pad(np.all(screen.thumbnail() == OUTLINE, axis=2), 1)
    around = outlined[8 * y : 8 * y + 10, 8 * x : 8 * x + 10]
    assert 17 <= around.sum() == outlined.sum()
    assert np.abs(screen.thumbnail() - plain[item])[8 * y : 8 * y + 8, 8 * x : 8 * x + 8].max() <= 1

    screen.page.mouse.click(*spots[row])
    patches = tokens.activations("0")[15 * item : 15 * item + 15]
    painted = screen.pixels(screen.panel.get_by_test_id("components")).reshape(15, 3)
    for channel, component in zip(painted.T, PCA(3).fit_transform(patches).T, strict=True):
        assert abs(np.corrcoef(channel, component)[0, 1]) > 0.99

    screen.panel.get_by_test_id("likeness").click(position={"x": 2, "y": 2})
    expect(screen.panel.get_by_role("heading", level=3)).to_contain_text(f"Row {15 * item} ")
    alike = cosine_similarity(patches)[0]
    shares, stops = (alike - alike.min()) / (1 - alike.min()), np.linspace(0, 1, len(palette.RAMP))
    wanted = np.transpose([np.interp(shares, stops, channel) for channel in palette.RAMP.T])
    assert np.abs(screen.pixels(screen.panel.get_by_test_id("likeness")).reshape(15, 3) - wanted).max() < 12


def test_a_word_is_marked_in_its_sentence_which_stays_text(open_file, tmp_path):
    texts = ["😀 <img/src/onerror=hacked=1> by the bank", "the river bank was wet"]
    torch.manual_seed(0)
    tokens = Session(nn.Sequential(nn.Embedding(10, 4)), torch.arange(10).reshape(2, 5), images=texts).tokens()
    tokens.view("0", "pca").selection = [1, 4, 7]
    screen = open_file(tokens.export_html(tmp_path / "words.html", methods="pca"))
    words = " ".join(texts).split()
    expect(screen.panel.locator("blockquote")).to_have_text(texts)
    expect(screen.panel.locator("mark")).to_have_text([words[1], "bank", "bank"])

    spots = screen.spots(tokens.project("0", "pca"))
    for row in most_isolated(spots, 3):
        assert screen.hover(spots[row]) == row
        expect(screen.card.locator("mark")).to_have_text(words[row])
        expect(screen.card.locator("blockquote")).to_have_text(texts[row // 5])

    screen.panel.locator("mark").last.click()
    screen.panel.locator(".xv-sentence").get_by_role("button", name="river").click()
    expect(screen.panel.get_by_role("heading", level=3)).to_have_text("Row 6 · item 1")
