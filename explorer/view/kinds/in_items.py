"""What the Item tab shows of a token or a patch: the logit lens, and its picture painted by the patches."""

import numpy as np

from explorer.scores.patch_maps import component_colors, likeness_factors
from explorer.sources.token_setup import logit_lens
from explorer.view.kinds.kind import CHECKPOINT, LAYER, Job, RequestKind, Result

_LIKELIEST = 3
_FACTORS_IN_A_FILE = 32


def _painted(job: Job, rows: slice, most: int) -> Result:
    usable = job.study.space(job.layer).finite[rows]
    patches = np.array(job.study.source.activations(job.layer)[rows][usable])
    colors = np.zeros((len(usable), 3), np.uint8)
    factors = np.zeros((len(usable), min(most, patches.shape[1])), np.float32)
    if usable.any():
        colors[usable], factors[usable] = component_colors(patches), likeness_factors(patches, most)
    return {"usable": usable.astype(np.uint8), "colors": colors, "factors": factors}


def _patch_maps(job: Job) -> Result:
    """The `PatchMaps` of static/panels/patch_maps.js: one item's, or for a file every item's."""
    items, owner = job.study.source.samples.tokens, job.request.number
    assert items is not None
    if owner is not None:
        rows = items.rows_of(owner)
        return _painted(job, rows, rows.stop - rows.start) | {"start": rows.start, "scale": 1, "exact": True}
    parts, count = [], int(items.owners[-1]) + 1
    for owner in range(count):
        job.progress("", owner / count)
        parts.append(_painted(job, items.rows_of(owner), _FACTORS_IN_A_FILE))
    found = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return found | {"factors": np.round(found["factors"] * 127).astype(np.int8), "start": 0, "scale": 127}


def _lens(job: Job) -> Result:
    table = job.run_model(lambda source: logit_lens(source, job.request.number or 0, _LIKELIEST))
    return {"layers": table.reset_index().to_dict("records")}


PATCH_MAPS = RequestKind(
    "patch_maps", "Painting the patches", _patch_maps, depends_on=LAYER, bytes_per_row=_FACTORS_IN_A_FILE + 3
)
"""Its number is the item's place among the `TokenItems`."""
LENS = RequestKind("lens", "Looking through the logit lens", _lens, depends_on=CHECKPOINT)
