"""One layout as a plain plotly figure, for papers and for styling by hand."""

import html
from typing import Any

import numpy as np
import plotly.graph_objects as go
from numpy.typing import NDArray

from explorer.projection import Settings
from explorer.scores import Study
from explorer.view import colors, columns, palette
from explorer.view.columns import Categories, Column
from explorer.view.given_color import with_color
from explorer.view.state import TITLES

# Up to this many points are SVG, which a paper can scale. More need WebGL to stay responsive.
_VECTOR_ROWS = 20_000
_LEGEND_CLASSES = 30


def figure(
    study: Study, layer: str | None = None, method: str = "umap", *, color: Any = "label", **options: Any
) -> go.Figure:
    """The coordinates are `project`'s own, and each point's `customdata` is its row."""
    study, color = with_color(study, color)
    source, pool = study.source, options.pop("pool", None)
    layer = source.default_layer if layer is None else source.resolve(layer)
    settings, color = Settings.parse(method, **options), colors.checked(study, color)
    source.capture([layer], pool)
    layout = study.space(layer, pool).layout(settings)
    column = colors.column_of(study, color, layer, settings, pool)

    drawn = np.flatnonzero(~np.isnan(layout.coordinates[:, 0]))
    in_3d = settings.n_components == 3
    kind = go.Scatter3d if in_3d else go.Scatter if len(drawn) <= _VECTOR_ROWS else go.Scattergl
    size = float(np.clip(400 / np.sqrt(len(drawn)), 2, 9)) * (0.6 if in_3d else 1)
    captions, excluded = _captions(study), source.samples.excluded[drawn] & (color != "excluded")
    groups = _groups(column, drawn[~excluded], color)
    if excluded.any():
        groups.append(("excluded", drawn[excluded], {"color": palette.css(palette.MISSING), "symbol": "x"}))
    traces = [
        kind(
            **dict(zip("xyz", layout.coordinates[rows].T, strict=False)),
            mode="markers",
            name=_text(name),
            showlegend=bool(name),
            customdata=rows,
            text=None if captions is None else captions[rows],
            hovertemplate=f"row %{{customdata}}{'' if captions is None else '%{text}'}<extra></extra>",
            marker={"size": size, "opacity": 0.85, **marker},
        )
        for name, rows, marker in groups
    ]

    title, shares = TITLES[settings.method], layout.explained_variance
    axes = {
        f"{axis}axis": {
            "title": {"text": f"{title} {place + 1}" if shares is None else f"PC {place + 1} ({shares[place]:.1%})"},
            "showticklabels": shares is not None,
            "showgrid": in_3d,
            "zeroline": False,
        }
        for place, axis in enumerate("xyz"[: settings.n_components])
    }
    if not in_3d:
        axes["yaxis"]["scaleanchor"] = "x"
    return go.Figure(
        traces,
        {
            "template": "plotly_white",
            "title": {"text": _text(f"{title} of {layer}")}
            | ({"subtitle": {"text": layout.note}} if layout.note else {}),
            "legend": {"title": {"text": _text(color)}, "itemsizing": "constant"},
            "margin": {"l": 50, "r": 20, "t": 70, "b": 50},
            "height": 560,
            **({"scene": {**axes, "aspectmode": "data"}} if in_3d else axes),
        },
    )


def _groups(column: Column | None, rows: NDArray[np.intp], title: str) -> list[tuple[str, NDArray[np.intp], Any]]:
    """Each trace's name in the legend, its rows and its marker."""
    if column is None:
        return [("", rows, {"color": palette.css(palette.CLASSES[0])})]
    groups: list[tuple[str, NDArray[np.intp], Any]]
    if isinstance(column, Categories):
        known = column.codes[rows] >= 0
        codes, present = column.codes[rows], np.unique(column.codes[rows[known]])
        if len(present) <= _LEGEND_CLASSES:
            groups = [
                (column.names[code] or " ", rows[codes == code], {"color": palette.css(column.colors[code])})
                for code in present
            ]
        else:
            groups = [("", rows[known], {"color": [palette.css(each) for each in column.colors[codes[known]]]})]
    else:
        known = np.isfinite(column.values[rows])
        values = column.values[rows[known]]
        bar: dict[str, Any] = {"title": {"text": _text(title)}, "thickness": 14, "len": 0.8}
        if column.dates and known.any():
            ticks = np.linspace(values.min(), values.max(), 5)
            bar |= {"tickvals": ticks, "ticktext": [str(np.datetime64(int(tick), "ms"))[:16] for tick in ticks]}
        scale = [palette.css(each) for each in palette.RAMP]
        groups = [("", rows[known], {"color": values, "colorscale": scale, "colorbar": bar})]
    missing = [] if known.all() else [("missing", rows[~known], {"color": palette.css(palette.MISSING)})]
    return groups + missing


def _captions(study: Study) -> NDArray[Any] | None:
    """Each row's label and prediction, as lines of a hover."""
    samples = study.source.samples
    shown = {name: columns.data_column(samples, name) for name in columns.data_names(samples) if name == "label"}
    if "prediction" in columns.predicted_names(samples):
        shown["prediction"] = columns.predicted_column(samples, "prediction")
    captions = np.full(len(samples.table), "", object)
    for name, column in shown.items():
        if isinstance(column, Categories):
            lines = np.array([f"<br>{name}: {_text(each)}" for each in (*column.names, "missing")], object)
            captions += lines[column.codes]
        else:
            captions += np.array([f"<br>{name}: {value:.4g}" for value in column.values], object)
    return captions if shown else None


def _text(text: str) -> str:
    """Text that plotly reads neither as HTML, nor as TeX, nor as a template."""
    return html.escape(text, quote=False).replace("$", "&#36;").replace("%{", "%&#123;")
