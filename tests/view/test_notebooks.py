"""Whole notebooks: the quickstart, a server without the widget extensions, and a run without a browser."""

import base64
import io
import re
from pathlib import Path

import huggingface_hub
import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient
from nbconvert import HTMLExporter
from PIL import Image
from playwright.sync_api import expect

from explorer.demo import load_digits
from explorer.view import palette
from tests.view.screen import Screen
from tests.view.strokes import DIGITS, draw
from tests.web.chromium import new_page
from tests.web.jupyterlab import Notebook, jupyterlab

QUICKSTART = Path(__file__).parents[2] / "notebooks" / "quickstart.ipynb"
SMALL = """
import numpy as np, explorer
explorer.Session.from_arrays({"a": np.random.default_rng(0).normal(size=(50, 4))}, labels=np.arange(50) % 2)
"""
LARGEST_GAP_TO_PEFT = """
import peft
fresh = transformers.AutoModelForSequenceClassification.from_pretrained(BASE, num_labels=4)
theirs = peft.PeftModel.from_pretrained(fresh, "runs/lora/checkpoint-15").eval()
logits = theirs(**tok(list(val["text"]), padding=True, return_tensors="pt")).logits.detach().numpy()
print(abs(session.at("checkpoint-15").activations("classifier") - logits).max())
"""
ACCURACIES = "print(*(accuracy(session.at(step).samples) for step in session.checkpoints))"


@pytest.mark.browser
def test_the_quickstart_ends_in_a_view_with_pickers_hover_and_a_pad(browser, tmp_path):
    digits = load_digits("digits")
    with jupyterlab(tmp_path) as lab, new_page(browser, height=1100) as page:
        notebook = Notebook(page, lab, QUICKSTART)
        notebook.run_all()
        assert [output for output in notebook.outputs() if "Warning" in str(output.get("text"))] == []
        screen = Screen(page)
        expect(screen.root).to_have_attribute("data-state", "ready", timeout=120_000)
        expect(page.locator("[data-explorer]")).to_have_count(1)
        expect(screen.root.get_by_text("needs the widget extensions")).to_be_hidden()
        screen.pick("Layer", "fc")
        screen.pick("Projection", "t-SNE")
        expect(screen.plot).to_have_attribute("data-method", "tsne", timeout=240_000)
        row, _ = screen.settle("fc", "tsne").hover_any()
        assert np.array_equal(screen.thumbnail()[..., 0], digits.images[row])
        expect(screen.card).to_contain_text(f"label {digits.labels[row]} prediction ")
        cut = "all => all.filter(each => each.scrollWidth > each.clientWidth).map(each => each.textContent)"
        assert screen.card.locator("dt").evaluate_all(cut) == [], "the notebook's styles squeeze the card"
        screen.press("Try a new input")
        draw(screen, DIGITS[0])
        expect(screen.root.get_by_test_id("marker")).to_contain_text("New: 0")
        assert page.errors == page.outside == []


@pytest.mark.long
@pytest.mark.browser
def test_the_lora_notebook_goes_through_its_steps_in_the_view(browser, tmp_path):
    try:
        huggingface_hub.hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "config.json", etag_timeout=10)
    except (OSError, huggingface_hub.errors.LocalEntryNotFoundError) as error:
        pytest.skip(f"the notebook's model cannot be downloaded: {error}")
    with jupyterlab(tmp_path) as lab, new_page(browser, height=1100) as page:
        notebook = Notebook(page, lab, QUICKSTART.with_name("lora_text.ipynb"))
        notebook.run_all()
        assert [output for output in notebook.outputs() if "Warning" in str(output.get("text"))] == []
        assert float(notebook.run(LARGEST_GAP_TO_PEFT)) < 1e-4
        first, *_, last = map(float, notebook.run(ACCURACIES).split())
        assert first < 0.5 < 0.7 < last
        screen = Screen(page)
        screen.root.scroll_into_view_if_needed()
        for position, step in enumerate((0, 15, 30, 45)):
            screen.control("Checkpoint").fill(str(position))
            expect(screen.plot).to_have_attribute("aria-label", re.compile(f"checkpoint-{step},"), timeout=120_000)
            row, _ = screen.settle().hover_any()
            sample = f"session.at('checkpoint-{step}').samples.loc[{row}]"
            expect(screen.card).to_contain_text(notebook.run(f"print({sample}.text)"))
            expect(screen.card).to_contain_text(f"prediction {notebook.run(f'print({sample}.prediction_name)')}")
        screen.pick("Layer", "base_model.model.bert.encoder.layer.5")
        expect(screen.status).to_contain_text("pooling: mean of tokens")
        assert page.errors == page.outside == []


@pytest.mark.browser
@pytest.mark.parametrize(
    "lacking",
    [["anywidget"], pytest.param(["anywidget", "@jupyter-widgets/jupyterlab-manager"], marks=pytest.mark.long)],
)
def test_without_the_extensions_the_cell_says_what_to_do(browser, tmp_path, lacking):
    with jupyterlab(tmp_path, disabled=lacking) as lab, new_page(browser) as page:
        Notebook(page, lab, [SMALL]).run_all()
        note = page.locator(".jp-OutputArea p", has_text="pip install anywidget jupyterlab_widgets")
        expect(note).to_be_visible()
        expect(note).to_contain_text("export_html")


def test_a_run_without_a_browser_finishes_and_shows_the_finished_picture():
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(SMALL)])
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": QUICKSTART.parents[1]}}).execute()
    (still,) = (output.data for output in notebook.cells[0].outputs if "image/png" in output.get("data", {}))
    assert still["text/plain"] == "UMAP of a, 50 rows"
    picture = np.asarray(Image.open(io.BytesIO(base64.b64decode(still["image/png"]))))[:, :580]
    assert all((picture == color).all(axis=2).sum() > 25 * 9 for color in palette.CLASSES[:2])
    assert still["image/png"] in HTMLExporter().from_notebook_node(notebook)[0]
