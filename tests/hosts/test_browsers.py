"""The exported page in Firefox, and downloads under the rules of VS Code and of sandboxes."""

import base64
import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import explorer.web
from explorer import Session
from explorer.web.bundle import bundle
from tests.view.screen import MARGIN, most_isolated
from tests.web.chromium import chromium, new_page
from tests.web.firefox import firefox


def test_firefox_draws_the_exported_page_and_hover_shows_each_rows_picture(tmp_path):
    draw = np.random.default_rng(0)
    points, images = draw.normal(size=(40, 5)), draw.integers(256, size=(40, 8, 8), dtype=np.uint8)
    with Session.from_arrays({"e": points}, labels=np.arange(40) % 3, images=images) as session:
        path = session.export_html(tmp_path / "view.html", methods=["pca"])
        layout, thumbnails = session.project("e", "pca"), [session.thumbnail(row).convert("RGB") for row in range(40)]

    with firefox(tmp_path) as browser:

        def pixels(canvas):
            url = browser.evaluate(canvas, "element.toDataURL()")
            return np.asarray(Image.open(io.BytesIO(base64.b64decode(url.split(",")[1]))).convert("RGB"))

        browser.send("Navigate", url=path.as_uri())
        plot = "[data-testid=plot][data-settled=true]"
        box = browser.evaluate(plot, "element.getBoundingClientRect().toJSON()")
        size, low, high = np.array([box["width"], box["height"]]), layout.min(0), layout.max(0)
        spots = size / 2 + (layout - (low + high) / 2) * np.min((size - 2 * MARGIN) / (high - low)) * [1, -1]
        colored = np.ptp(pixels(f"{plot} canvas"), axis=2) > 30
        assert colored.mean() < 0.05
        for row in most_isolated(spots, 4):
            x, y = spots[row]
            assert colored[int(y), int(x)]
            browser.move_mouse(box["x"] + x, box["y"] + y)
            card = f"[data-testid=hover-card][data-row='{row}']"
            assert browser.evaluate(card, "element.checkVisibility()")
            assert np.array_equal(pixels(f"{card} [data-testid=thumbnail]"), thumbnails[row])


BUTTON = f"""<button>Save</button><script type="module">
{bundle(Path(explorer.web.__file__).parent / "static/dom.js")}
document.querySelector("button").onclick = () => download("rows.csv", new Blob(["1,2"]));
</script>"""
VS_CODE = """document.body.addEventListener("click", (event) => {
  const link = event.view && event.composedPath().find((node) => node.href?.startsWith("blob:"));
  if (!link) return;
  event.preventDefault();
  fetch(link.href).then((reply) => reply.text()).then((text) => { window.saved = [link.download, text] });
})"""
"""A notebook's webview in VS Code saves a file only if it sees the click in this way."""


@pytest.fixture(scope="module")
def page():
    with chromium() as browser, new_page(browser) as page:
        page.route("http://127.0.0.1/**", lambda route: route.fulfill(body=BUTTON, content_type="text/html"))
        yield page
        assert page.errors == []


def framed(page, sandbox):
    page.goto("http://127.0.0.1/")
    page.set_content(f"<iframe src='/inner' width=700 height=300 sandbox='allow-scripts {sandbox}'></iframe>")
    return page.frames[1]


def test_vs_code_sees_the_download(page):
    frame = framed(page, "allow-same-origin")
    frame.evaluate(VS_CODE)
    frame.get_by_role("button").click()
    assert frame.wait_for_function("window.saved").json_value() == ["rows.csv", "1,2"]
    assert frame.get_by_role("alert").count() == 0


@pytest.mark.parametrize("sandbox", ["", "allow-same-origin"])
def test_a_sandbox_that_forbids_downloads_is_named_until_the_next_click(page, sandbox):
    frame = framed(page, sandbox)
    frame.get_by_role("button").click()
    expect(frame.get_by_role("alert")).to_contain_text("If rows.csv was not saved, the sandbox")
    page.mouse.click(690, 290)
    expect(frame.locator("[popover]")).to_have_count(0)


def test_nothing_is_said_where_the_file_is_saved(page, tmp_path):
    def save(frame):
        with page.expect_download() as started:
            frame.get_by_role("button").click()
        return started.value.path().read_text(), frame.get_by_role("alert").count()

    assert save(framed(page, "allow-same-origin allow-downloads")) == ("1,2", 0)
    (tmp_path / "page.html").write_text(BUTTON)
    page.goto((tmp_path / "page.html").as_uri())
    assert save(page) == ("1,2", 0)
