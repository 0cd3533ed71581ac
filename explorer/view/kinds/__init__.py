"""The registry of everything that the browser can ask for.

To add a color or a panel, describe it with a `RequestKind` in this folder and list it here. The Color picker, the
worker, the HTML export and the plotly figure all read this list. Colors are offered in its order.
"""

from explorer.view.kinds import (
    edited_rows,
    heat_maps,
    in_items,
    large_pictures,
    layout_grid,
    marker,
    over_training,
    overview,
    sample_data,
    score_colors,
    score_panels,
    two_models,
    unit_browser,
)
from explorer.view.kinds.kind import RequestKind

KINDS = [
    sample_data.SAMPLES,
    sample_data.PREDICTIONS,
    edited_rows.EDITS,
    edited_rows.LOSSES,
    sample_data.THUMBNAILS,
    large_pictures.PICTURE,
    large_pictures.PICTURES,
    layout_grid.LAYOUT,
    marker.MARKER,
    two_models.CHANGES,
    two_models.NEIGHBORS_LOST,
    two_models.BETWEEN_MODELS,
    two_models.DRIFT,
    overview.FINDINGS,
    overview.PROPERTIES,
    overview.CLUSTER,
    overview.CLUSTER_NAMES,
    score_colors.TRUST,
    score_colors.PREDICTION_DEPTH,
    over_training.LEARNED_AT,
    over_training.TIMES_FORGOTTEN,
    score_colors.UNIT,
    unit_browser.CHANNEL,
    unit_browser.UNITS,
    heat_maps.HEAT_MAP,
    heat_maps.HEAT_MAPS,
    heat_maps.MEAN_MAP,
    heat_maps.FIRING,
    in_items.PATCH_MAPS,
    in_items.LENS,
    over_training.HISTORY,
    over_training.RUN_SUSPECTS,
    score_panels.NEIGHBORS,
    score_panels.PROFILE,
    score_panels.SIMILARITY,
    score_panels.SUSPECTS,
    score_panels.LEAKS,
    score_panels.OUTLIERS,
    score_panels.DUPLICATES,
    RequestKind("export", "Exporting", lambda job: job.export(job.progress), depends_on=()),
]

SAME_AFTER_EDITS = {
    *("samples", "predictions", "edits", "losses", "thumbnails", "picture", "pictures"),
    *("layout", "marker", "trust", "unit", "channel", "neighbors", "similarity", "heat_map", "firing", "properties"),
}
"""Results of every other kind are withdrawn and computed again when rows are relabelled or excluded."""


def kind_named(name: str) -> RequestKind:
    return next(kind for kind in KINDS if kind.name == name)
