"""`rename=`: the user writes names as the state dict had them, whatever envelope is around it."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from explorer.base.errors import CheckpointError
from explorer.checkpoints.entries import Entry, Parts, parts_of, shared_prefixes, without_wrappers

Rename = Mapping[str, str | None] | Callable[[str], str | None]
"""Old prefixes to new ones, or a function from an old name to a new one. None drops a tensor."""

Renamed = dict[Entry, tuple[Parts, bool]]
"""Each entry's new name, and whether that differs from the old."""


def check_rename(rename: object) -> None:
    if isinstance(rename, Mapping):
        if all(isinstance(old, str) and isinstance(new, str | None) for old, new in rename.items()):
            return
    elif rename is None or callable(rename):
        return
    raise CheckpointError(
        f"rename= takes a mapping of prefixes, such as {{'heads.0.': 'head.'}}, or a function, not {rename!r}."
    )


def readings(entries: Sequence[Entry], rename: Rename) -> Iterator[tuple[Parts, Renamed]]:
    """Apply `rename` from each place where the user may take names to begin, and yield those where it did something."""
    function = _by_prefix(rename) if isinstance(rename, Mapping) else rename
    failure, worked = None, False
    for root in shared_prefixes(entries):
        under = {entry: entry.parts[len(root) :] for entry in entries if entry.parts[: len(root)] == root}
        unwrapped = {entry: without_wrappers(name) for entry, name in under.items()}
        for names in [under] if unwrapped == under else [under, unwrapped]:
            try:
                new = {entry: _call(function, ".".join(name)) for entry, name in names.items()}
            except Exception as error:  # It may only know the names as they are seen from another root.
                failure = error
                continue
            worked = True
            if new != names:
                yield root, {entry: (name, name != names[entry]) for entry, name in new.items() if name}
    if failure is not None and not worked:
        raise _failed(failure) from failure


def renamed(names: Sequence[str], rename: Rename) -> list[str]:
    """New names for when there is no model to try readings against. A dropped name becomes empty."""
    function = _by_prefix(rename) if isinstance(rename, Mapping) else rename
    try:
        return [".".join(_call(function, name)) for name in names]
    except Exception as error:
        raise _failed(error) from error


def _failed(error: Exception) -> CheckpointError:
    return CheckpointError(
        f"The function given as rename= failed with {error!r}. It must map any name to a name or to None."
    )


def _call(function: Callable[[str], str | None], name: str) -> Parts:
    new = function(name)
    if not isinstance(new, str | None):
        raise TypeError(f"it returned a {type(new).__name__} for {name}")
    return parts_of(new or "")


def _by_prefix(mapping: Mapping[str, str | None]) -> Callable[[str], str | None]:
    prefixes = {parts_of(old): new for old, new in mapping.items()}

    def rename(name: str) -> str | None:
        parts = parts_of(name)
        for length in range(len(parts), -1, -1):
            if parts[:length] in prefixes:
                new = prefixes[parts[:length]]
                return None if new is None else ".".join((new, *parts[length:]))
        return name

    return rename
