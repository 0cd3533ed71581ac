"""Pictures larger than the thumbnails, for the Item tab: one row's in a live view, and every row's in a file."""

import io
from collections.abc import Iterator, Sequence

import numpy as np

from explorer.sources import pictures
from explorer.sources.pictures import Picture
from explorer.sources.source import Source
from explorer.view.kinds.kind import Job, RequestKind, Result

_LONGEST_LIVE = 4096
_LOSSLESS_PIXELS = 512 * 512


def _encoded(picture: Picture, *, for_file: bool) -> Result:
    file, image = io.BytesIO(), picture.image
    if image is None:
        return {"note": picture.note}
    if for_file:
        image.save(file, "webp", quality=80, method=2)
    else:
        image.save(file, "png" if image.width * image.height <= _LOSSLESS_PIXELS else "jpeg", quality=92)
    return {"bytes": file.getvalue(), "origin": picture.origin, "size": picture.size}


def _picture(job: Job) -> Result:
    source, row = job.study.source, job.request.number or 0
    found = list(pictures.from_files(source, [row], _LONGEST_LIVE))
    if found[0].image is None and pictures.data_has_more(source):
        job.on_main_thread(lambda: found.extend(pictures.from_data(source, [row], _LONGEST_LIVE)), job.progress)
    note = " ".join(picture.note for picture in found if picture.note)
    return _encoded(found[-1], for_file=False) | {"note": note, "path": pictures.path_of(source, row)}


def for_file(source: Source, rows: Sequence[int], longest: int) -> Iterator[tuple[int, Result]]:
    """Each of the rows with what a file holds of it. Those that have no file come last."""
    without_file = []
    for picture in pictures.from_files(source, rows, longest):
        if picture.image is None and pictures.data_has_more(source):
            without_file.append(picture.row)
        else:
            yield picture.row, _encoded(picture, for_file=True)
    for picture in pictures.from_data(source, without_file, longest) if without_file else ():
        # The reason may quote an error of the user's data set, with paths that a shared file must not hold.
        yield picture.row, _encoded(picture, for_file=True) if picture.image else {"note": "It could not be read."}


def _pictures(job: Job) -> Result:
    source = job.study.source
    count = len(source.samples.table)
    found: dict[int, Result] = {}
    for row, picture in for_file(source, range(count), job.request.number or 1):
        job.progress("Reading pictures", len(found) / count)
        found[row] = picture
    return {"rows": [found[row] for row in range(count)]}


def bytes_in_file(source: Source, longest: int, sampled: int = 8) -> float:
    """An estimate for all rows, from a few."""
    count = len(source.samples.table)
    rows = np.unique(np.linspace(0, count - 1, sampled).astype(int)).tolist()
    sizes = [len(each.get("bytes", b"")) for row in rows for _, each in for_file(source, [row], longest)]
    return sum(sizes) / len(rows) * count


PICTURE = RequestKind("picture", "Reading the picture", _picture, depends_on=())
"""Its number is the row."""
PICTURES = RequestKind("pictures", "Reading the pictures", _pictures, depends_on=())
"""Its number is the longest side."""
