"""Resolve what the user typed to checkpoints."""

import glob
import os
from collections.abc import Iterable
from pathlib import Path

from explorer.base.errors import CheckpointError
from explorer.base.training_order import natural_order
from explorer.base.wording import did_you_mean, some
from explorer.checkpoints.filenames import template
from explorer.checkpoints.files import parsing
from explorer.checkpoints.finding import folder as folders
from explorer.checkpoints.finding.folder import FoundCheckpoint
from explorer.checkpoints.finding.roles import NOT_WEIGHTS, Role, Roles
from explorer.checkpoints.finding.saved_models import join_saved_model
from explorer.checkpoints.layouts import dcp, deepspeed, index_file

PathSpec = str | os.PathLike[str]

_MAX_DEPTH = 6
_NEVER_ENTERED = ("__pycache__", "node_modules", "site-packages", "openvino")


class Search:
    """One look at the disk. It remembers what it has seen, so a glob over a run reads each folder once."""

    def __init__(self) -> None:
        self._roles = Roles()
        self._scans: dict[Path, list[FoundCheckpoint]] = {}
        self._holds_weights: dict[str, bool] = {}

    def find(self, spec: PathSpec) -> list[FoundCheckpoint]:
        """Every checkpoint at a path or a glob. There is at least one."""
        text = os.fspath(spec) if isinstance(spec, str | os.PathLike) else None
        if not isinstance(text, str) or not text or "\0" in text:
            given = repr(spec) if isinstance(spec, str) else f"a {type(spec).__name__}"
            raise CheckpointError(f"A checkpoint is given as the path of a file or a folder, not as {given}.")
        path = Path(os.path.expanduser(text))  # noqa: PTH111  Path.expanduser raises on an unknown user.
        with parsing(path):
            if os.path.lexists(path):
                found = self._in_folder(path) if path.is_dir() else [self._holding(path)]
            elif matches := sorted(map(Path, glob.glob(str(path), recursive=True)), key=natural_order):  # noqa: PTH207
                found = self._among(matches)
            else:
                raise _not_found(text, path)
        if not found:
            raise CheckpointError(
                f"There is no checkpoint in {text}: no file there holds a model's weights. "
                "Give a file from torch.save or safetensors, or a folder of shards."
            )
        return unique([checkpoint for checkpoint in found if not checkpoint.loose] or found)

    def _among(self, matches: list[Path]) -> list[FoundCheckpoint]:
        found = []
        for path in matches:
            if path.is_dir():
                found += self._walk(path, 0, set())
            else:
                found += [checkpoint for checkpoint in self._beside(path) if path in checkpoint.paths][:1]
        return found

    def _in_folder(self, folder: Path) -> list[FoundCheckpoint]:
        if own := folders.distributed(folder, folders.children(folder)):
            return [own]
        return self._walk(folder, 0, set())

    def _walk(self, folder: Path, depth: int, seen: set[Path]) -> list[FoundCheckpoint]:
        if depth > _MAX_DEPTH or folder.resolve() in seen or (depth and not os.access(folder, os.R_OK | os.X_OK)):
            return []
        seen.add(folder.resolve())
        paths = folders.children(folder)
        if own := folders.distributed(folder, paths):
            return [own] if self._is_model(own) else []
        found = list(self._scan(folder))
        claimed = {path.parent for checkpoint in found for path in checkpoint.paths}
        inner = [path for path in paths if path.is_dir() and path not in claimed]
        for path in sorted(inner, key=Path.is_symlink):  # A link such as "last" is only another name.
            if not path.name.startswith(".") and path.name not in _NEVER_ENTERED:
                found += self._walk(path, depth + 1, seen)
        return join_saved_model(folder, found)

    def _scan(self, folder: Path) -> list[FoundCheckpoint]:
        if folder not in self._scans:
            paths = folders.children(folder)
            own = folders.distributed(folder, paths)
            self._scans[folder] = [own] if own else folders.scan(folder, paths, self._roles)
        return self._scans[folder]

    def _is_model(self, found: FoundCheckpoint) -> bool:
        kind = template(found.label.name)
        if not self._holds_weights.get(kind):
            try:
                self._holds_weights[kind] = dcp.holds_weights(found.paths[0])
            except CheckpointError:
                return not NOT_WEIGHTS.search(found.label.name)
        return self._holds_weights[kind]

    def _beside(self, path: Path) -> list[FoundCheckpoint]:
        return self._scan(path.parent.parent if folders.is_rank_folder(path.parent) else path.parent)

    def _holding(self, path: Path) -> FoundCheckpoint:
        """The checkpoint that a file is, or is part of."""
        if path.suffix == ".distcp" and path.is_file():  # A row of archives, which would pass for its last one.
            return folders.distributed(path.parent, folders.children(path.parent)) or folders.lone_file(path)
        role = self._roles.of(path)
        if role in (Role.WHOLE, Role.LOOSE) and not index_file.PART.fullmatch(path.name):
            listed = os.access(path.parent, os.R_OK) and any(path.parent.glob("*index*.json"))
            if not listed and path.name != "meta.pt":
                return folders.lone_file(path)
        beside = self._beside(path)
        if path.name == "meta.pt" and beside and beside[0].layout is dcp.read:
            return beside[0]
        for found in beside:
            if path in found.paths:
                return found
        return folders.lone_file(path, role)  # The scan passed it over, for its suffix or because it holds no weights.


def unique(found: Iterable[FoundCheckpoint]) -> list[FoundCheckpoint]:
    """Drop repeats, keeping a checkpoint's own name over that of a link to it."""
    best: dict[frozenset[str], FoundCheckpoint] = {}
    for checkpoint in found:
        real = frozenset(map(os.path.realpath, checkpoint.paths))
        if real not in best or (best[real].handle.is_symlink() and not checkpoint.handle.is_symlink()):
            best[real] = checkpoint
    return list(best.values())


def find_one(spec: PathSpec | Iterable[PathSpec]) -> FoundCheckpoint:
    search = Search()
    specs = list(spec) if isinstance(spec, list | tuple) and spec else [spec]
    found = unique(checkpoint for one in specs for checkpoint in search.find(one))  # type: ignore[arg-type]
    if len(found) == 1:
        return found[0]
    if len(specs) == 1:
        folder = Path(os.path.expanduser(str(specs[0])))  # noqa: PTH111
        # A folder's own model is the one that from_pretrained would load, whatever steps lie below it.
        if own := next((one for one in found if one.handle == folder), None) or _tagged_latest(folder, found):
            return own
    found.sort(key=lambda checkpoint: natural_order(checkpoint.handle))
    lines = [
        f"{one.handle}" + (f" (one of {len(one.paths)} files)" if _shows_one_of_many(one) else "") for one in found
    ]
    listing = some(lines, 30, "\n  ")
    raise CheckpointError(
        f"There are {len(found)} checkpoints in {some(specs, 3)}. Give the path of one of them:\n  {listing}"
    )


def _shows_one_of_many(found: FoundCheckpoint) -> bool:
    return len(found.paths) > 1 and found.handle in found.paths


def _tagged_latest(folder: Path, found: list[FoundCheckpoint]) -> FoundCheckpoint | None:
    """DeepSpeed names the current one of its folders in a file called latest."""
    tag = folder / "latest"
    with parsing(tag):
        if not os.path.isfile(tag) or tag.stat().st_size > 255:  # noqa: PTH113  A glob may be too long for a Path.
            return None
        name = tag.read_text(errors="replace").strip()
    return next((one for one in found if one.layout is deepspeed.read and one.label == folder / name), None)


def _not_found(text: str, path: Path) -> CheckpointError:
    if "://" in text:
        return CheckpointError(f"{text} is not on this machine's disks. Download the checkpoint, and give its path.")
    if any(char in text for char in "*?"):
        return CheckpointError(f"No checkpoint matches {text}. Check the pattern; the current folder is {Path.cwd()}.")
    siblings = os.listdir(path.parent) if os.access(path.parent, os.R_OK) and path.parent.is_dir() else []  # noqa: PTH208
    advice = did_you_mean(path.name, siblings, lambda name: str(path.parent / name), 3) or " Check the path."
    place = "" if path.is_absolute() else f" (looked in {Path.cwd()})"
    return CheckpointError(f"The checkpoint {text} does not exist{place}.{advice}")
