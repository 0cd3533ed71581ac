"""Telling file names from other text."""

import os
import re
from collections.abc import Iterable
from typing import Any

Paths = list[str | None]
"""A path for each item, or None for one that has no file."""

_EXTENSION = re.compile(
    r"\.(jpe?g|jfif|jp2|png|tiff?|bmp|gif|webp|avif|hei[cf]|p[bgpn]m|exr|dcm|svs|nii|mh[ad]|nrrd|fits|np[yz]|pth?|mat"
    r"|h5|hdf5|pkl|bin|safetensors|wav|flac|ogg|opus|m4a|mp[34]|avi|mov|mkv|webm|ply|pcd|obj|off|txt|json|csv|pdf"
    r"|gz)(\.gz)?\Z",
    re.IGNORECASE,
)
_LONGEST = 4096


def is_file_name(value: Any) -> bool:
    """Whether it is a path object, or a line of text that ends in the extension of a usual data file."""
    if isinstance(value, str):
        return len(value) < _LONGEST and "\n" not in value and _EXTENSION.search(value[-16:]) is not None
    return isinstance(value, os.PathLike)


def base_name(path: str | None) -> str:
    """What follows the last slash of either kind."""
    return (path or "").replace("\\", "/").rpartition("/")[2]


def without_extension(name: str) -> str:
    return _EXTENSION.sub("", name)


def as_paths(values: Iterable[Any]) -> Paths:
    """Each as a string. None for what is no path, and for a name that is not valid Unicode, which no table holds."""
    texts = (os.fspath(value) if isinstance(value, os.PathLike) else value for value in values)
    return [str(text) if isinstance(text, str) and text and _is_unicode(text) else None for text in texts]


def _is_unicode(text: str) -> bool:
    return text.isascii() or not re.search("[\ud800-\udfff]", text)
