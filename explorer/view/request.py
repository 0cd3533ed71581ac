"""The name of one thing that the browser draws from."""

import json
from dataclasses import dataclass, fields
from typing import Any

from explorer.projection import Settings


@dataclass(frozen=True)
class Request:
    """A field is None where it does not bear on the result. static/data/addresses.js names results in the same way."""

    kind: str
    """The name of an entry in `kinds.KINDS`."""
    checkpoint: str | None = None
    layer: str | None = None
    pool: str | None = None
    """None is the session's own pooling."""
    method: str | None = None
    options: str | None = None
    """As JSON: `project`'s keywords, or a panel's own choices."""
    subset: str | None = None
    """The name of the rows that are projected on their own."""
    metric: str | None = None
    number: int | None = None
    """Which unit, row, part of the thumbnails, size of pictures or press of the Export button."""

    @property
    def settings(self) -> Settings:
        assert self.method is not None
        assert self.options is not None
        return Settings.parse(self.method, **json.loads(self.options))

    @property
    def address(self) -> dict[str, Any]:
        """The request as the browser knows it."""
        address = {field.name: value for field in fields(self) if (value := getattr(self, field.name)) is not None}
        return address if self.options is None else address | {"options": json.loads(self.options)}
