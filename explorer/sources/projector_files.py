"""The files of TensorBoard's embedding projector: its list of embeddings, their tensors, metadata and sprites."""

import codecs
import contextlib
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image

from explorer.base.errors import StoreError
from explorer.data.metadata import distinct
from explorer.data.tables import printed_values

CONFIG = "projector_config.pbtxt"
_TOKEN = re.compile(r"""#.*|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|[{}<>\[\]]|[^\s{}<>\[\]:,;"'#]+""")
_OUR_TENSOR = re.compile(r"projector/tensor-[0-9a-f]{16}\.tsv")
# The projector puts a name in its URLs as it is, so these give way to their full-width forms.
URL_SAFE = str.maketrans("#&%+", "＃＆％＋")
_FROM_URL_SAFE = {safe: plain for plain, safe in URL_SAFE.items()}
_USUAL_HEADERS = re.compile(r"(labels?|class(es)?|categor(y|ies)|names?|words?|tokens?|texts?|targets?)", re.IGNORECASE)


@dataclass(frozen=True)
class Embedding:
    """One entry of the projector's list. Its paths are as they are written there."""

    folder: Path
    name: str
    tensor: str | None
    shape: tuple[int, ...]
    metadata: str | None
    sprite: str | None
    tile: tuple[int, ...]
    """The width and the height of one picture in the sprite."""

    @property
    def is_ours(self) -> bool:
        return bool(_OUR_TENSOR.fullmatch(self.tensor or ""))

    @property
    def tag_and_step(self) -> tuple[str, str | None]:
        """torch writes `tag:00012`. We do too, or `layer@checkpoint`."""
        name = self.name.translate(_FROM_URL_SAFE) if self.is_ours else self.name
        if match := re.fullmatch(r"(.*):(\d{5,})", name, re.DOTALL):
            return match[1], f"step={int(match[2])}"
        tag, at, checkpoint = name.partition("@")
        return (tag, checkpoint) if at and self.is_ours else (name, None)

    def file(self, path: str | None) -> Path:
        if not path:
            raise StoreError(
                f"embedding {self.name!r} is in a TensorFlow checkpoint, which cannot be read here. "
                "Pass its values to Session.from_arrays."
            )
        file = self.folder / path.replace("\\", "/")
        if not file.is_relative_to(self.folder) or ".." in file.relative_to(self.folder).parts:
            raise StoreError(f"{self.folder / CONFIG} names {path}, which is outside its folder. Move the file there.")
        return file


def read_config(folder: Path) -> list[Embedding]:
    with _reading(folder / CONFIG):
        tokens = (token for token in _TOKEN.findall((folder / CONFIG).read_text("utf-8-sig")) if token[0] != "#")
        embeddings = []
        for entry in _message(tokens, None).get("embeddings", []):
            sprite = entry.get("sprite", [{}])[-1]
            tensor, metadata = (entry.get(name, [None])[-1] for name in ("tensor_path", "metadata_path"))
            name, image = entry.get("tensor_name", [tensor or ""])[-1], sprite.get("image_path", [None])[-1]
            shape, tile = (
                tuple(map(int, n)) for n in (entry.get("tensor_shape", ()), sprite.get("single_image_dim", ()))
            )
            embeddings.append(Embedding(folder, name, tensor, shape, metadata, image, tile))
    return embeddings


def _message(tokens: Iterator[str], end: str | None) -> dict[str, list[Any]]:
    """Protocol buffers' text format. Its own parser needs TensorBoard's schema."""
    fields: dict[str, list[Any]] = {}
    while (name := next(tokens, None)) != end:
        if name is None or (value := next(tokens, None)) is None:
            raise ValueError("it ends too early")
        values = iter(lambda: next(tokens, "]"), "]") if value == "[" else [value]
        fields.setdefault(name, []).extend(_value(token, tokens) for token in values)
    return fields


def _value(token: str, tokens: Iterator[str]) -> Any:
    if token in ("{", "<"):
        return _message(tokens, "}" if token == "{" else ">")
    if token[0] not in "\"'":
        return token
    return codecs.decode(token[1:-1].encode(), "unicode_escape").encode("latin-1").decode()


def count_rows(embedding: Embedding) -> int:
    """Without parsing the numbers."""
    if embedding.shape and (embedding.is_ours or not (embedding.tensor or "").endswith(".tsv")):
        return embedding.shape[0]
    with _reading(path := embedding.file(embedding.tensor)), path.open("rb") as file:
        return sum(not line.isspace() for line in file)


def read_tensor(embedding: Embedding) -> NDArray[np.float32]:
    with _reading(path := embedding.file(embedding.tensor)), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of an empty file, which is refused below.
        if path.suffix == ".bytes":
            rows = np.fromfile(path, "<f4").reshape(embedding.shape[0] if embedding.shape else 0, -1)
        else:
            rows = np.loadtxt(path, np.float32, comments=None, ndmin=2, encoding="utf-8-sig")
        if not rows.size or (embedding.shape and rows.shape != embedding.shape):
            raise ValueError(f"it has {rows.size:,} numbers in {len(rows):,} rows, which is not the whole embedding")
    rows.flags.writeable = False
    return rows


def read_labels(embedding: Embedding, count: int) -> pd.DataFrame:
    """Nothing is quoted, and the first line is a header only if it has a tab. A single column is named `label`."""
    if not embedding.metadata:
        return pd.DataFrame(index=range(count))
    with _reading(path := embedding.file(embedding.metadata)):
        lines = path.read_bytes().decode("utf-8-sig").replace("\r\n", "\n").removesuffix("\n").split("\n")
    # torch also writes the header of a single column, which TensorBoard takes for the first label.
    has_header = "\t" in lines[0] or (len(lines) == count + 1 and _USUAL_HEADERS.fullmatch(lines[0]))
    names = distinct(lines[0].split("\t")) if "\t" in lines[0] else ["label"]
    lines = lines[1:] if has_header else lines
    if len(lines) != count and len(filled := [line for line in lines if line.strip()]) == count:
        lines = filled
    if len(lines) != count:
        raise StoreError(
            f"{path} has {len(lines):,} rows, but embedding {embedding.name!r} has {count:,}. Remove any line break "
            "inside a label, and the header if there is just one column."
        )
    rows = [line.split("\t") for line in lines] if len(names) > 1 else [[line] for line in lines]
    for at, cells in enumerate(rows):
        if len(cells) != len(names):
            raise StoreError(
                f"{path}, row {at + 1}: {len(cells)} cells under a header of {len(names)}. "
                "Remove any tab or line break inside a value."
            )
    # torch prints each element of a tensor of labels as tensor(3).
    columns = (
        [re.sub(r"^tensor\(([^,\[]*)(, .*)?\)$", r"\1", cell) for cell in cells] for cells in zip(*rows, strict=True)
    )
    return pd.DataFrame(dict(zip(names, map(printed_values, columns), strict=True)))


def read_sprite(embedding: Embedding, count: int) -> NDArray[np.uint8]:
    """(rows, 3, height, width)."""
    with (
        _reading(path := embedding.file(embedding.sprite)),
        Image.open(path, formats=["PNG", "JPEG", "GIF", "BMP", "WEBP"]) as image,
    ):
        white = Image.new("RGBA", image.size, "white")
        sheet = np.asarray(Image.alpha_composite(white, image.convert("RGBA")).convert("RGB"))
    width, height = embedding.tile if len(embedding.tile) == 2 and min(embedding.tile) > 0 else (0, 0)
    if not width or sheet.shape[1] % width or (sheet.shape[0] // height) * (sheet.shape[1] // width) < count:
        raise StoreError(
            f"{path} is {sheet.shape[1]} × {sheet.shape[0]} pixels, which is no grid of {count:,} pictures of "
            f"{width} × {height}. Correct single_image_dim in {CONFIG}, or remove the sprite there."
        )
    down, across = sheet.shape[0] // height, sheet.shape[1] // width
    tiles = sheet[: down * height].reshape(down, height, across, width, 3).transpose(0, 2, 4, 1, 3)
    return tiles.reshape(-1, 3, height, width)[:count]


def read_bytes(embedding: Embedding, path: str) -> bytes:
    with _reading(file := embedding.file(path)):
        return file.read_bytes()


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, AttributeError, TypeError, Image.DecompressionBombError) as error:
        why = getattr(error, "strerror", None) or error
        raise StoreError(f"cannot read {path}: {why}. Copy the whole log folder, or write it again.") from None
