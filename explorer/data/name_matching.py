"""Which of a table's file names stands for each item's file. A name may be full, relative or bare."""

import os
import posixpath
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from explorer.data.file_names import without_extension

_SPLIT = re.compile(r"(?<![a-z])(train(ing)?|val(id(ation)?)?|dev|test(ing)?)(?![a-z])", re.IGNORECASE)
_PADDING = re.compile(r"(?<![^/])0+(?=\d+$)")


@dataclass(frozen=True)
class Matches:
    rows: list[Sequence[int]]
    """For each path, the rows whose name fits it best."""
    shared: set[int]
    """The rows whose name fits different files."""
    moved: tuple[str, str] | None
    """The table's folder and the data's, if the names were written where the files lay elsewhere."""


def match_names(names: Sequence[str | None], paths: Sequence[str | None], *, loosely: bool) -> Matches:
    """A name fits a path if one is the end of the other. `loosely` ignores extensions, case and a number's padding."""
    on_disk = any(os.path.exists(path) for path in paths[:1] if path)  # noqa: PTH110 - It never raises.
    here = Path.cwd().as_posix() if on_disk else ""
    files = [_normal(path, here, loosely=loosely) for path in paths]
    rows_by_name: dict[str, list[int]] = defaultdict(list)
    for row, name in enumerate(names):
        if name:
            rows_by_name[_normal(name, "", loosely=loosely)].append(row)
    rows: list[Sequence[int]] = [
        next((rows_by_name[end] for end in _ends(file) if end in rows_by_name), ()) for file in files
    ]
    moved = None if all(rows) else _match_by_common_end(rows_by_name, files, rows)
    owners: dict[int, str | None] = {}
    shared = {own[0] for path, own in zip(paths, rows, strict=True) if own and owners.setdefault(own[0], path) != path}
    return Matches(rows, shared, moved)


def stem(path: str) -> str:
    """The bare name, as it is compared `loosely`."""
    return _normal(path, "", loosely=True).rpartition("/")[2]


def _match_by_common_end(
    rows_by_name: dict[str, list[int]], files: list[str], rows: list[Sequence[int]]
) -> tuple[str, str] | None:
    """Fill in `rows` where the name is longer than the path, or where all the files have moved together."""
    wanted = {file.rpartition("/")[2] for file, found in zip(files, rows, strict=True) if not found}
    names_by_end: dict[str, list[str]] = defaultdict(list)
    for name in rows_by_name:
        if name.rpartition("/")[2] in wanted:
            for end in _ends(name):
                names_by_end[end].append(name)
    moves: dict[int, tuple[str, str]] = {}
    for at, file in enumerate(files):
        if rows[at] or (end := next((end for end in _ends(file) if end in names_by_end), "")) == "":
            continue
        if end == file:
            rows[at] = [row for name in names_by_end[end] for row in rows_by_name[name]]
        elif len(names_by_end[end]) == 1:
            moves[at] = names_by_end[end][0].removesuffix(end), file.removesuffix(end)
    if not moves or any(rows):
        return None
    old, new = move = Counter(moves.values()).most_common(1)[0][0]
    if _is_another_folder(old, new):
        return None
    for at in [at for at in moves if moves[at] == move]:
        rows[at] = rows_by_name[old + files[at].removeprefix(new)]
    return move


def _is_another_folder(old: str, new: str) -> bool:
    """Whether the table's folder holds other files under the same names, as train/ does beside val/."""
    if any(_SPLIT.search(Path(folder).name) for folder in (old, new)):
        return True
    places = [parent / old for parent in (Path(new), *Path(new).parents)]
    return any(os.path.isdir(place) and place.resolve() != Path(new).resolve() for place in places)  # noqa: PTH112


def _normal(name: str | None, folder: str, *, loosely: bool) -> str:
    if not name:
        return ""
    name = name.strip().replace("\\", "/")
    if folder and not name.startswith("/") and name[1:2] != ":":
        name = f"{folder}/{name}"
    if "./" in name or "//" in name:
        name = re.sub(r"^(\.\./)+", "", posixpath.normpath(name))
    if not name.isascii():
        name = unicodedata.normalize("NFC", name)  # macOS keeps accents apart from their letters.
    return _PADDING.sub("", without_extension(name).casefold()) if loosely else name


def _ends(path: str) -> Iterator[str]:
    """The path, and what follows each of its slashes: the longest first."""
    while path:
        yield path
        path = path.partition("/")[2]
