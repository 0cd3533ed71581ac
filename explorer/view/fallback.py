"""What a cell's output holds for the places where the widget cannot run."""

import html

import numpy as np

from explorer.base.errors import ExplorerError
from explorer.view import colors, schedule
from explorer.view.backend import Backend
from explorer.view.state import TITLES, State
from explorer.view.static_image import static_image

NOTE = (
    "<p>The interactive view needs the widget extensions where the Jupyter <em>server</em> runs, which may not be the "
    "kernel's environment. Run <code>pip install anywidget jupyterlab_widgets</code> there, restart the server and "
    "reload this page. Or use <code>session.export_html('view.html')</code>, which gives the same view as a file.</p>"
)


def image_bundle(backend: Backend, state: State, *, final: bool) -> dict[str, str]:
    """A picture of the state and its caption, by MIME type. Unless `final`, it shows what is quick to compute."""
    request = state.layout(state.layer, state.method if final else "pca")
    caption = f"{TITLES[request.method or '']} of {state.layer}, {len(backend.study.source.samples.table):,} rows"
    try:
        study, pool = backend.opened(state.checkpoint), backend.pool(request.pool)
        if study is None or backend.needs_model(request):
            return {"text/plain": f"{caption}: the layer could not be captured"}
        slow = not final and schedule.color_requests(study, state)
        color = colors.checked(study, "label") if slow else state.color
        coordinates = study.space(state.layer, pool).layout(request.settings).coordinates
        column = colors.column_of(study, color, state.layer, request.settings, pool)
    except ExplorerError as error:
        return {"text/plain": f"{caption}: {error}"}
    if (excluded := study.source.samples.excluded).any() and color != "excluded":
        coordinates = np.where(excluded[:, None], np.float32("nan"), coordinates)
        caption += f", less {excluded.sum():,} excluded"
    return static_image(coordinates, column, caption, color)


def with_note(image: dict[str, str]) -> dict[str, str]:
    """The same, with the page that a frontend without widgets shows."""
    return image | {"text/html": NOTE + _picture(image)}


def still_output(image: dict[str, str], view_id: str) -> dict[str, str]:
    """An output beside the widget's, which the live view hides. It shows again where that cannot be brought back."""
    said = "<p>This is a still picture. If no live view appears under it, run the cell again.</p>"
    return image | {"text/html": f'<div class="xv-still-{view_id}">{_picture(image)}{said}</div>'}


def _picture(image: dict[str, str]) -> str:
    text = html.escape(image["text/plain"])
    return f'<img alt="{text}" src="data:image/png;base64,{image["image/png"]}">' if "image/png" in image else text
