import contextlib

import pytest
from playwright.sync_api import expect

from tests.view import digits
from tests.view.screen import Screen
from tests.web.chromium import chromium, new_page


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    return digits.train(tmp_path_factory.mktemp("run"))


@pytest.fixture(scope="module")
def session(run):
    with digits.open_session(run) as session:
        yield session


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def screen(notebook):
    """A fresh live view, in the module's own `notebook`."""
    notebook.run("view = session.view('second', 'pca'); show(view)")
    yield Screen(notebook.page).settle("second", "pca")
    notebook.run("view.close()")
    expect(notebook.page.locator("[data-explorer]")).to_have_count(0)


@pytest.fixture
def open_file(browser):
    """Opens an export. Nothing that a test does there may raise an error, run the user's text or make a request."""
    with contextlib.ExitStack() as stack:
        pages, requests = [], []

        def open_file(path, **options):
            page = stack.enter_context(new_page(browser, **{"reduced_motion": "reduce", **options}))
            pages.append(page)
            page.on(
                "request", lambda request: request.url.startswith(("file:", "blob:")) or requests.append(request.url)
            )
            page.goto(path.as_uri())
            page.wait_for_selector("[data-explorer][data-state=ready]")
            return Screen(page).settle()

        yield open_file
        assert requests == []
        for page in pages:
            assert page.errors == []
            assert page.evaluate("window.hacked") is None
