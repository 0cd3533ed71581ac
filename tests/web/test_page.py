import os
from pathlib import Path

import numpy as np
import pytest

import explorer.web
from explorer.base.errors import StoreError
from explorer.web.bundle import bundle
from explorer.web.page import write_page
from tests.web.chromium import chromium, new_page

HOSTILE = "</script></title><img src=x onerror=alert(1)> <b>&amp;</b> $x$ %{y}"


@pytest.fixture
def entry(tmp_path):
    static = Path(os.path.relpath(Path(explorer.web.__file__).parent / "static", tmp_path)).as_posix()
    (tmp_path / "other.js").write_text("const name = 1;\nexport function one() { return name; }\n")
    (tmp_path / "main.js").write_text(
        f'import {{ pageData, pagePlotly }} from "{static}/page.js";\n'
        f'import {{ plotlyText }} from "{static}/plotly.js";\n'
        'import {\n  one as first,\n} from "./other.js";\n'
        "const name = 2, data = await pageData();\n"
        "const chart = document.body.appendChild(document.createElement('div'));\n"
        "await (await pagePlotly()).newPlot(chart, [], { title: { text: plotlyText(data.text) } });\n"
        "const arrays = data.arrays.map((array) => [array.constructor.name, ...array]);\n"
        "window.result = { ...data, arrays, sum: first() + name };\n"
    )
    return tmp_path / "main.js"


@pytest.mark.browser
def test_a_page_gets_its_data_and_plotly_with_no_network_and_text_stays_text(tmp_path, entry):
    arrays = [b"abc", np.array([[0.5], [-2]]), np.array([7, 65535, 1], ">u2"), np.arange(6, dtype=np.int32)[::2]]
    data = {"text": HOSTILE, "arrays": arrays, "gap": float("nan"), "count": np.int64(3)}
    path = write_page(tmp_path / "new" / "page.html", title=HOSTILE, script=bundle(entry), css="", data=data)
    with chromium() as browser, new_page(browser) as page:
        page.goto(path.as_uri())
        assert page.wait_for_function("window.result").json_value() == {
            "text": HOSTILE,
            "arrays": [
                ["Uint8Array", 97, 98, 99],
                ["Float64Array", 0.5, -2],
                ["Uint16Array", 7, 65535, 1],
                ["Int32Array", 0, 2, 4],
            ],
            "gap": None,
            "count": 3,
            "sum": 3,
        }
        assert page.title() == page.locator(".gtitle").text_content() == HOSTILE
        assert page.evaluate("window.Plotly") is None
        assert page.errors == page.outside == []


@pytest.mark.browser
def test_the_tests_pages_notice_and_stop_a_request_that_is_not_for_their_own_server():
    with chromium() as browser, new_page(browser) as page:
        page.set_content('<img src="http://explorer.invalid/a.png">')
        assert page.outside == ["http://explorer.invalid/a.png"]


def test_a_place_that_cannot_hold_the_file_is_named(tmp_path, entry):
    for path, complaint in [(tmp_path, "is a folder"), (entry / "page.html", "main.js is not a folder"), (3, "not 3")]:
        with pytest.raises(StoreError, match=complaint):
            write_page(path, title="", script="", css="", data=None)
