"""The column that a color names, for the pictures that Python draws."""

from explorer.base.progress import Progress, silent
from explorer.modules.layers import Pool
from explorer.projection import Settings
from explorer.scores import Study
from explorer.view import columns
from explorer.view.catalog import main_layers, unit_of
from explorer.view.supplier import unit_values


def color_column(
    study: Study, color: str, layer: str, settings: Settings, pool: Pool | None, progress: Progress = silent
) -> columns.Column | None:
    """The column for a checked `color`, or None for "none". The layers that it reads must be captured."""
    samples = study.source.samples
    if color in columns.given_names(samples):
        return columns.given_column(samples, color)
    if color in columns.predicted_names(samples):
        return columns.predicted_column(samples, color)
    if color == "trust":
        return columns.Numbers(study.trust(layer, settings, pool, progress))
    if color == "prediction_depth":
        return columns.Numbers(study.prediction_depth(main_layers(study.source), progress))
    if (unit := unit_of(study, color)) is not None:
        return columns.Numbers(unit_values(study, layer, pool, unit))
    return None
