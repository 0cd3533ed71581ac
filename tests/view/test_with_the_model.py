"""What runs the model from the view, in real JupyterLab: new inputs, heat maps, histories and units."""

import base64
import io
import json

import numpy as np
import pytest
from PIL import Image, ImageOps
from playwright.sync_api import expect
from sklearn.metrics import roc_auc_score

from explorer.data.new_inputs import Drawing
from tests.view import digits
from tests.view.strokes import DIGITS, draw
from tests.web.chromium import new_page
from tests.web.jupyterlab import PANEL, Notebook, jupyterlab

pytestmark = pytest.mark.browser

OPEN = """
import json, ipywidgets, explorer, torch
from tests.view import digits
session = digits.open_session({run!r})
output = ipywidgets.Output()
def show(view):
    output.clear_output()
    with output:
        display(view)
output
"""
TEXT = """
class Letters(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.bag = torch.nn.EmbeddingBag(128, 8)
    def forward(self, texts):
        return torch.cat([self.bag(torch.tensor([list(text.encode())])) for text in texts])
texts = ["a sad day", "we saw a fox", "0 or 1", "zzz", "why not"]
view = explorer.Session(Letters(), texts, forward=lambda model, batch: model(batch), batch_size=1).view(method="pca")
show(view)
"""
CONVOLUTION = """
import numpy as np
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Conv2d(1, 5, 3), torch.nn.ReLU(), torch.nn.Flatten(), torch.nn.Linear(180, 10))
x, y = (each[:30] for each in digits.digits())
small = explorer.Session(model, (x, y))
view = small.view("0", "pca")
view.selection = [0, 10, 20]
show(view)
"""
DROP = """(root, [name, bytes]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
    root.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
}"""
ROW = 17


@pytest.fixture(scope="module")
def notebook(browser, run, tmp_path_factory):
    with jupyterlab(tmp_path_factory.mktemp("lab")) as lab, new_page(browser, height=1100) as page:
        notebook = Notebook(page, lab, [OPEN.format(run=str(run))])
        notebook.run_all()
        yield notebook
        assert page.errors == page.outside == []


def png(picture):
    file = io.BytesIO()
    picture.save(file, "png")
    return file.getvalue()


def picture_of_row():
    return Image.fromarray((digits.digits()[0][ROW, 0] * 255).round().byte().numpy())


def marker_spot(screen, plot=None):
    plot = plot or screen.plot
    expect(screen.panel.locator("[aria-busy=true]")).to_have_count(0)
    diamond = plot.get_by_test_id("marker").locator("i")
    expect(diamond).to_be_visible()
    screen.settle(plot=plot)
    box = diamond.bounding_box()
    return np.array([box["x"] + box["width"] / 2, box["y"] + box["height"] / 2])


def test_a_drawing_is_marked_where_locate_places_it_with_its_prediction_and_neighbors(notebook, screen, session):
    screen.press("Try a new input")
    expect(screen.root.get_by_role("tab", selected=True)).to_have_text("Item")
    draw(screen, DIGITS[0])
    spot = marker_spot(screen)
    strokes = json.loads(notebook.run("print(json.dumps(view._new_input['strokes']))"))
    assert np.allclose(strokes[0][1:], DIGITS[0][0][1:], atol=0.02)

    found = session.locate(Drawing(strokes), "second", "pca").loc[0]
    layout = session.project("second", "pca")
    to_screen = np.linalg.lstsq(np.column_stack([layout, np.ones(len(layout))]), screen.spots(layout), rcond=None)[0]
    assert np.abs(spot - np.array([found.x, found.y, 1]) @ to_screen).max() < 1.5
    assert found.prediction_name == "zero"
    expect(screen.root.get_by_test_id("marker")).to_contain_text("New: zero")
    expect(screen.root.get_by_test_id("new-prediction")).to_have_text("zero")
    assert screen.gallery() == found.neighbors[:10]
    given = screen.panel.get_by_alt_text("What the model was given").get_attribute("src")
    assert Image.open(io.BytesIO(base64.b64decode(given.split(",")[1]))).size == (8, 8)

    screen.press("Clear")
    expect(screen.root.get_by_test_id("marker")).to_be_hidden()
    assert not screen.pixels(screen.control("Drawing pad")).any()


def test_a_rows_own_picture_stays_on_its_point_in_every_frame(notebook, screen):
    screen.root.evaluate(DROP, ["row.png", list(png(picture_of_row()))])
    expect(screen.panel).to_have_attribute("aria-label", "New input")
    steps = {
        "pass": "PCA of second",
        "view.layer = 'first'": "PCA of first",
        "view.method = 'umap'": "UMAP of first",
        "view.checkpoint = session.checkpoints[0]": "at step=10",
        "view.method = 'pca'; view._settings = view._settings | {'n_components': 3}": "PCA of first",
        "view._subset = {'name': 'few', 'rows': list(range(5, 60))}": "selected rows only",
    }
    for code, caption in steps.items():
        notebook.run(f"{code}; view.wait()")
        expect(screen.root.locator(".xv-caption")).to_contain_text(caption)
        spot = marker_spot(screen)
        assert screen.gallery()[0] == ROW
        screen.panel.locator(f"[data-row='{ROW}']").hover()
        ring = screen.plot.locator(".xv-ring").bounding_box()
        assert np.abs(spot - [ring["x"] + 7, ring["y"] + 7]).max() < 1.5, code
        screen.page.mouse.move(0, 0)


def test_a_picture_of_the_other_polarity_can_be_inverted_and_a_bad_file_is_named(screen):
    screen.press("Try a new input")
    file = {"name": "paper.png", "mimeType": "image/png", "buffer": png(ImageOps.invert(picture_of_row()))}
    screen.control("Picture file").set_input_files(file)
    expect(screen.panel).to_contain_text("It may need inverting")
    screen.press("Invert")
    expect(screen.panel.locator("[data-row]").first).to_have_attribute("data-row", str(ROW))
    expect(screen.panel).not_to_contain_text("inverting")

    screen.root.evaluate(DROP, [digits.HOSTILE, [1, 2, 3]])
    expect(screen.panel.get_by_role("alert")).to_contain_text(f"Cannot read {digits.HOSTILE} as a picture")
    expect(screen.root.get_by_test_id("marker")).to_be_hidden()


def test_typed_text_is_placed_and_sets_off_no_shortcut(notebook, screen):
    notebook.run(f"view.close()\n{TEXT}")
    expect(screen.status).to_contain_text("5 points")
    screen.press("Try a new input")
    screen.control("New text").press_sequentially("we saw a fox")
    expect(screen.control("New text")).to_have_value("we saw a fox")
    expect(screen.panel.locator("[data-row]").first).to_have_attribute("data-row", "1")
    expect(screen.root.get_by_test_id("marker")).to_have_text("New input")
    assert notebook.run("print(view._camera)") == "{}"


def test_a_saved_session_and_an_exported_file_say_that_it_needs_the_model(notebook, screen, open_file, tmp_path):
    notebook.run(
        f"view.close(); session.save({str(tmp_path / 'saved')!r})\n"
        f"session.export_html({str(tmp_path / 'view.html')!r}, layers=['second'], methods=['pca'])\n"
        f"view = explorer.Session.open({str(tmp_path / 'saved')!r}).view('fc', 'pca'); show(view)"
    )
    for shown in (screen.settle("fc"), open_file(tmp_path / "view.html")):
        shown.tab("Item")
        shown.press("New input")
        expect(shown.panel).to_contain_text("Placing a new input needs the model")


def test_a_click_shows_the_heat_map_that_python_gives(notebook, screen, session):
    row = int(session.samples["loss"].idxmax())
    label, nearest = session.samples["label"][row], int(session.neighbors("second", row)[0])
    notebook.run(f"view._focus, view._panel = {row}, 'neighbors'")
    for picks, caption, options in [
        ({}, "Integrated gradients for class", {}),
        ({"for": "its label"}, f"for class {digits.NAMES[label]}", {"target": label}),
        ({"by": "occlusion"}, "Occlusion", {"target": label, "method": "occlusion"}),
        ({"for": "likeness to its nearest", "by": "the usual method"}, "gradients for likeness", {"like": nearest}),
    ]:
        for name, option in picks.items():
            screen.pick(f"Heat map {name}", option)
        expect(screen.panel).to_contain_text(caption)
        expected = session.explain(row, **options, layer="second" if "like" in options else None)
        assert np.abs(screen.heat_map() - np.asarray(expected.overlay(), int)).max() <= 1
    screen.pick("Heat map for", "its prediction")
    screen.pick("Heat map by", "Grad-CAM at this layer")
    expect(screen.panel).to_contain_text("has no positions to draw a map of")

    screen.pick("Heat map by", "the usual method")
    screen.press("History")
    vote = digits.NAMES[session.history(row).loc["first", "step=10"]]
    screen.press(f"first at step=10: {vote}")
    screen.press("Item")
    earlier = session.at("step=10")
    expect(screen.panel).to_contain_text(f"gradients for class {earlier.samples['prediction_name'][row]}")
    assert np.abs(screen.heat_map() - np.asarray(earlier.explain(row).overlay(), int)).max() <= 1


def test_a_selection_gets_its_mean_map_and_the_units_that_tell_it_apart(notebook, screen, session):
    notebook.run(f"view.close()\n{CONVOLUTION}")
    screen.settle("0")
    screen.press("Mean heat map")
    expect(screen.panel.get_by_test_id("heat-map")).to_have_count(2)
    mean = np.array(json.loads(notebook.run("print(np.asarray(small.explain(view.selection).overlay()).tolist())")))
    assert np.array_equal(screen.heat_map(), mean)

    screen.tab("Units")
    screen.pick("Sort units by", "telling the selection apart")
    values = np.array(json.loads(notebook.run("print(model[0](x).mean((2, 3)).tolist())")))
    areas = np.array([roc_auc_score(np.arange(30) % 10 == 0, unit) for unit in values.T])
    first = screen.panel.locator("[data-unit]").first
    expect(first).to_contain_text("AUC")
    best = int(first.get_attribute("data-unit"))
    assert abs(areas[best] - 0.5) == pytest.approx(np.abs(areas - 0.5).max())
    expect(first).to_contain_text(f"AUC {areas[best]:.2f}")
    expect(first.get_by_test_id("heat-map")).to_have_count(6)
    screen.control("Filter").fill("item<20")
    expect(screen.panel).to_contain_text("Among the rows in the filter")
    unit = int(first.get_attribute("data-unit"))
    assert screen.rows_in(first) == np.argsort(-values[:20, unit])[:6].tolist()
    screen.press(f"Color by unit {unit}")
    screen.press("All rows")
    expect(screen.panel.locator(".xv-gallery [data-row]")).to_have_count(20)
    assert screen.gallery() == np.argsort(-values[:20, unit]).tolist()


LANGUAGE = """
from tests.recording.text_models import gpt2, make_texts, make_tokenizer
texts = make_texts(12)
language = explorer.Session(gpt2(initializer_range=0.3), texts, tokenizer=make_tokenizer())
view = language.view("transformer.h.0", "pca")
view.selection = [2, 5]
show(view)
"""


def test_the_switch_goes_to_the_tokens_of_the_selection_with_their_lens_and_back(notebook, screen):
    notebook.run("view.close()" + LANGUAGE)
    notebook.run("import threading; threads = set(); watch = lambda *_: threads.add(threading.current_thread().name)")
    notebook.run("from explorer.recording.runner import Runner")
    notebook.run("Runner.run = lambda *args, run=Runner.run: watch() or run(*args)")
    screen.settle("transformer.h.0").press("Tokens")
    expect(screen.root.get_by_role("button", name="Tokens", exact=True)).to_have_attribute("aria-pressed", "true")
    assert notebook.run("print(*threads)") == "MainThread"
    screen.settle("transformer.h.0")
    assert notebook.run("print(view.visible['token'].tolist() == (texts[2] + ' ' + texts[5]).split())") == "True"

    notebook.run("view.selection = [len(texts[2].split())]")
    screen.panel.locator("mark").click()
    wanted = notebook.run("print(*sum(language.tokens(rows=[5]).logit_lens(0, 3)['tokens'], ()))").split()
    expect(screen.control("Logit lens").locator("td.xv-for")).to_have_text(wanted)

    screen.press("Items")
    expect(screen.root.get_by_role("button", name="Items", exact=True)).to_have_attribute("aria-pressed", "true")
    assert notebook.run("print(view.selection, len(view.visible), view.layer)") == "[5] 12 transformer.h.0"


def test_a_switch_that_fails_says_why_and_leaves_the_view(notebook, screen):
    notebook.run("view.close()" + LANGUAGE + "language.exclude([2, 5])")
    screen.settle("transformer.h.0").press("Tokens")
    expect(screen.status).to_contain_text("There are no items to take tokens from")
    expect(screen.root.get_by_role("button", name="Tokens", exact=True)).to_be_enabled()


def test_compare_sets_two_checkpoints_side_by_side(notebook, screen, session):
    first = session.checkpoints[0]
    screen.press("Compare")
    screen.pick("Compare at", first)
    screen.settle("second", plot=screen.root.get_by_test_id("second-plot"))
    expect(screen.root.locator(".xv-caption").last).to_contain_text(f"of second at {first}")
    assert notebook.run("print(view.compare, view.compare_checkpoint)") == f"('second', 'pca') {first}"
    row, spot = screen.hover_any()
    for name in (first, session.checkpoint):
        said = session.at(name).samples.loc[row]
        expect(screen.card).to_contain_text(f"{name} {said.get('prediction_name', said['prediction'])} ")
    screen.page.mouse.click(*spot)
    expect(screen.panel.get_by_test_id("heat-map")).to_have_count(2)
    wanted = [*session.neighbors("second", row), *session.at(first).neighbors("second", row)]
    expect(screen.panel.locator(".xv-gallery [data-row]")).to_have_count(20)
    assert screen.gallery() == wanted


WITHHELD = """
from unittest import mock
view.close()
with mock.patch("explorer.view.atlas.MOST_SENT_AHEAD", 0):
    view, asked = session.view("first", "pca"), []
view.on_msg(view._send_page, remove=True)
view.on_msg(lambda *sent: asked.append(sent))
show(view)
"""


def test_past_a_size_thumbnails_are_fetched_and_a_card_does_not_wait_for_them(notebook, screen, session):
    notebook.run(WITHHELD)
    screen.settle("first")
    row, _ = screen.hover_any()
    assert not screen.thumbnail().any()
    notebook.run("for sent in asked: view._send_page(*sent)")
    drawn = "canvas => canvas.getContext('2d').getImageData(0, 0, 1, 1).data[3]"
    screen.page.wait_for_function(drawn, arg=screen.card.get_by_test_id("thumbnail").element_handle())
    assert np.array_equal(screen.thumbnail()[..., 0], session.thumbnail(row))


SLOW = """
import time
def slowly(model, batch):
    time.sleep(0.2 * (len(batch[0]) == 10))
    return model(batch[0])
data = torch.randn(250, 8), torch.arange(250) % 3
slow = explorer.Session(torch.nn.Linear(8, 3), data, forward=slowly, batch_size=10)
"""


def test_a_long_capture_shows_its_rows_so_far_and_then_takes_the_picture_away(notebook):
    notebook.page.evaluate(f"source => void {PANEL}.model.sharedModel.addCell({{ cell_type: 'code', source }})", SLOW)
    notebook.page.evaluate(
        f"{PANEL}.content.activeCellIndex = 1; void jupyterapp.commands.execute('notebook:run-cell')"
    )
    picture = notebook.page.locator(".jp-OutputArea-output img[src^='data:image/png']:visible")
    expect(picture).to_have_count(1)
    expect(picture).to_have_count(0)
