"""Drive the Chromium on PATH, with pages that record their errors and may reach nothing but loopback."""

import contextlib
import re
import shutil

import pytest
from playwright.sync_api import sync_playwright

DESKTOP = ("chromium", "chromium-browser", "google-chrome")
"""The builds that users have, which the benchmarks time."""
NAMES = ("chromium-headless-shell", *DESKTOP)
"""The first is the same engine without the browser's own interface, which each new page would otherwise load."""
OUTSIDE = re.compile(r"^https?://(?!127\.0\.0\.1[:/])")
"""With a function in place of a pattern, each of JupyterLab's requests would wait for Python to pass it."""
QUIET = ("--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update")
NO_WEBGL = ("--disable-gpu", "--disable-3d-apis")
SOFTWARE_WEBGL = ("--use-angle=swiftshader", "--enable-unsafe-swiftshader")


@contextlib.contextmanager
def chromium(graphics=NO_WEBGL, names=NAMES):
    """A browser, by default without WebGL: nothing of ours may need it. Only one can be open in a thread."""
    program = next(filter(None, map(shutil.which, names)), None)
    if program is None:
        pytest.skip(f"needs one of {', '.join(names)} on PATH: `apt-get install chromium`, or install Google Chrome")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=[*QUIET, *graphics])
        try:
            yield browser
        finally:
            browser.close()


@contextlib.contextmanager
def new_page(browser, *, width=1280, height=860, dark=False, **options):
    """A page whose `errors` lists uncaught exceptions, and whose `outside` lists the requests that were stopped."""
    context = browser.new_context(
        viewport={"width": width, "height": height}, color_scheme="dark" if dark else "light", **options
    )
    page = context.new_page()
    page.errors, page.outside = [], []

    def stop(route):
        page.outside.append(route.request.url)
        route.abort()

    context.route(OUTSIDE, stop)
    page.on("pageerror", lambda error: page.errors.append(error.stack or str(error)))
    page.set_default_timeout(60_000)
    try:
        yield page
    finally:
        context.close()
