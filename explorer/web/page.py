"""Write one HTML file that holds its code, its data and plotly.js, and may make no request."""

import base64
import gzip
import html
import os
from pathlib import Path
from typing import Any

from explorer.base.atomic import replacing
from explorer.base.errors import StoreError
from explorer.web.bundle import plotly_gzip
from explorer.web.packing import pack

# The policy's job is to forbid every request. It allows eval because tools that drive a browser need that.
_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline' 'unsafe-eval' blob:; style-src 'unsafe-inline'; img-src data: blob:"
)
_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<link rel="icon" href="data:,">
<title>{title}</title>
<style>{css}</style>
</head>
<body>
<noscript>This page draws with JavaScript. Open it in a browser that allows scripts.</noscript>
<script type="application/octet-stream" id="explorer-data">{data}</script>
<script type="application/octet-stream" id="explorer-plotly">{plotly}</script>
<script type="module">{script}</script>
</body>
</html>
"""


def check_destination(path: str | os.PathLike[str]) -> Path:
    """`path` as a Path, or a StoreError if no file can be written there. Call it before long work."""
    if not isinstance(path, str | os.PathLike):
        raise StoreError(f"the path to export to must be a file name such as 'view.html', not {path!r}.")
    path = Path(path).expanduser()
    if path.is_dir():
        raise StoreError(f"{path} is a folder. Give a file name, such as {path / 'view.html'}.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise StoreError(f"cannot write {path}: {folder} is not a folder that you may write to. Choose another place.")
    return path


def write_page(path: str | os.PathLike[str], *, title: str, script: str, css: str, data: Any) -> Path:
    """Write a page that runs the bundled `script`, which gets `data` from `pageData` in static/page.js.

    The user's text is only in the escaped title and in base64, so it cannot become markup. A file already at `path`
    stays as it is unless the new one is complete.
    """
    path = check_destination(path)
    text = _PAGE.format(
        policy=_POLICY,
        title=html.escape(title),
        css=css,
        data=base64.b64encode(gzip.compress(pack(data, for_gzip=True), compresslevel=6, mtime=0)).decode(),
        plotly=base64.b64encode(plotly_gzip()).decode(),
        script=script.replace("</script", r"<\/script"),
    )
    with replacing(path) as stream:
        stream.write(text.encode(errors="replace"))
    return path
