"""What sources without a model have in common: their rows are all there, and no others can be had."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NoReturn

from PIL import Image

from explorer.base.errors import DataError, LayerError
from explorer.base.progress import Progress
from explorer.modules.layers import Layer, Pool, resolve
from explorer.modules.selectors import Selectors, select_layers


def not_for_tokens(what: str) -> DataError:
    return DataError(
        f"{what} is for whole items, and these rows are tokens or patches. Use the session that they came from, "
        "where samples['source_row'] are the items' rows."
    )


class FixedLayers:
    """`held` has the (layer, pooling) pairs. `absent` says why other known layers are not among them."""

    load_report = None
    input_kind = None

    def __init__(
        self, layers: Sequence[Layer], pool: str, held: Collection[tuple[str, str]], absent: Mapping[str, str]
    ) -> None:
        self.layers, self.pool = layers, pool
        self.pools = list(dict.fromkeys([pool, *(name for _, name in held)]))
        self._held, self._absent = held, absent

    def resolve(self, name: str) -> str:
        names = [layer.name for layer in self.layers]
        full = resolve(name, names, self._absent)
        if full not in names:
            raise LayerError(f"this session has no model, and {full!r} is not among its layers. See session.layers.")
        return full

    def select(self, layers: Selectors) -> list[str]:
        return select_layers(layers, {layer.name: layer.type for layer in self.layers}, self.resolve, {})

    def captured(self, pool: Pool | None = None) -> list[str]:
        return [layer.name for layer in self.layers if (layer.name, pool or self.pool) in self._held]

    def capture(self, layers: Sequence[str], pool: Pool | None = None, progress: Progress | None = None) -> None:
        for layer in layers:
            self._key(layer, pool)

    def images(self, rows: Sequence[int]) -> Iterator[Image.Image | None]:
        raise DataError("This session does not hold the data.")

    def run(self, inputs: Any, layers: Sequence[str], pool: Pool | None = None, also: Sequence[str] = ()) -> NoReturn:
        raise DataError(
            "placing a new input needs the model, and this session has none. Use explorer.Session(model, data), "
            "or pass the input's activations as vectors=."
        )

    def _key(self, layer: str, pool: Pool | None) -> tuple[str, str]:
        name, how = self.resolve(layer), pool or self.pool
        if not isinstance(how, str) or (name, how) not in self._held:
            have = " or ".join(repr(other) for held, other in self._held if held == name)
            raise LayerError(f"this session has no model to capture {name!r} with pool={how!r}. Pass pool={have}.")
        return name, how
