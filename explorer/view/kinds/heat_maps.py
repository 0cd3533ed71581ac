"""What the model looked at: in one row, in a selection, and where a unit fires. Each runs the model."""

import dataclasses
import io
import time
from collections.abc import Sequence
from functools import partial

import numpy as np
from PIL import Image

from explorer.base.progress import Progress, silent
from explorer.explaining import drawing
from explorer.explaining.explanation import Explanation
from explorer.sources.compared import class_to_run
from explorer.sources.row_maps import Question, firing_maps, heat_maps, mean_heat_map
from explorer.sources.source import Source
from explorer.view.kinds.kind import CHECKPOINT, LAYER, Job, RequestKind, Result
from explorer.web.packing import pack

_LIVE_SIDE, _FILE_SIDE, _TILE_SIDE = 320, 160, 96
_ROWS_AT_ONCE = 10
_TOKENS_AROUND = 6


def _encoded(picture: Image.Image, longest: int) -> bytes:
    picture, file = picture.copy(), io.BytesIO()
    picture.thumbnail((longest, longest))
    picture.save(file, "webp", lossless=max(picture.size) <= drawing.SMALL_SIDE, quality=80, method=2)
    return file.getvalue()


def _drawn(found: Explanation, longest: int, strengths: drawing.Floats | None = None) -> Result:
    """The `HeatMap` of static/panels/heat.js."""
    strengths = found.strengths if strengths is None else strengths
    facts = {"method": found.method, "target": found.target, "note": found.note, "signed": bool(strengths.min() < 0)}
    if found.picture is None:
        pieces = drawing.pieces(found.values, strengths, found.tokens)
        return facts | {"pieces": [(text, round(strength, 2)) for text, strength in pieces]}
    return facts | {"overlay": _encoded(drawing.overlay(found.picture, strengths), longest), "size": found.picture.size}


def _question(job: Job) -> Question:
    options = job.options
    target = class_to_run(job.study.source, options["target"]) if "target" in options else None
    return Question(target, options.get("like"), job.request.layer, options.get("method", "auto"))


def _in_turns(job: Job, rows: Sequence[int], question: Question, progress: Progress) -> list[Explanation]:
    """A few rows at a time, so that the kernel hears the next click."""
    found: list[Explanation] = []
    while some := rows[len(found) : len(found) + _ROWS_AT_ONCE]:
        progress("Making heat maps", len(found) / len(rows))
        found += job.run_model(partial(heat_maps, rows=some, question=question))
    return found


def _heat_map(job: Job) -> Result:
    def make(source: Source) -> Result:
        started = time.monotonic()
        found = heat_maps(source, [job.request.number or 0], _question(job))[0]
        return _drawn(found, _LIVE_SIDE) | {"seconds": time.monotonic() - started}

    return job.run_model(make)


def _mean_map(job: Job) -> Result:
    chosen, scope = job.rows("chosen"), job.rows("scope")
    mean = mean_heat_map(chosen, scope, lambda rows: _in_turns(job, rows, _question(job), job.progress))
    parts = [part for part in (mean, mean.rest) if part is not None]
    strengths = drawing.scaled([part.values for part in parts])
    return {"maps": [_drawn(part, _LIVE_SIDE, each) for part, each in zip(parts, strengths, strict=True)]}


def _firing(job: Job) -> Result:
    def make(source: Source) -> Result:
        started, maps = time.monotonic(), []
        for found in firing_maps(source, job.options["rows"], job.layer, job.request.number or 0):
            above = np.maximum(found.values - np.median(found.values), 0)
            if found.tokens is not None:
                start = max(0, int(found.values.argmax()) - _TOKENS_AROUND)
                near = slice(start, start + 2 * _TOKENS_AROUND + 1)
                found, above = dataclasses.replace(found, tokens=found.tokens[near]), above[near]
            maps.append(_drawn(found, _TILE_SIDE, (above / (above.max() or 1)) ** 2))
        return {"maps": maps, "seconds": time.monotonic() - started}

    return job.run_model(make)


def _for_file(job: Job) -> Result:
    """The first of the rows, as far as the limits on bytes and seconds allow."""
    rows, most_bytes, most_seconds = (job.options[name] for name in ("rows", "bytes", "seconds"))
    maps: list[Result] = []
    size, seconds, at_once = 0, 0.0, 1
    while (some := rows[len(maps) : len(maps) + at_once]) and (most_seconds is None or seconds < most_seconds):
        job.progress("Making heat maps", len(maps) / len(rows))
        started = time.monotonic()
        for found in _in_turns(job, some, Question(), silent):
            drawn = _drawn(found, _FILE_SIDE)
            if (size := size + len(pack(drawn))) > most_bytes:
                return {"rows": rows[: len(maps)], "maps": maps}
            maps.append(drawn)
        seconds += time.monotonic() - started
        at_once = int(np.clip(len(maps) / max(seconds, 1e-3), 1, _ROWS_AT_ONCE))
    return {"rows": rows[: len(maps)], "maps": maps}


HEAT_MAP = RequestKind("heat_map", "Making the heat map", _heat_map, depends_on=LAYER)
"""Its number is the row, and its options may have a class code as `target`, a row as `like`, and a `method`."""
MEAN_MAP = RequestKind("mean_map", "Making the mean heat map", _mean_map, depends_on=CHECKPOINT)
FIRING = RequestKind("firing", "Finding where a unit of {layer} fires", _firing, depends_on=LAYER)
"""Its number is the unit."""
HEAT_MAPS = RequestKind("heat_maps", "Making heat maps", _for_file, depends_on=CHECKPOINT)
