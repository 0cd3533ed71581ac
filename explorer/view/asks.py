"""The results that the open panel asks for by itself, since they depend on choices that only the browser knows."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from explorer.projection.rows import RowNumbers
from explorer.view.request import Request
from explorer.view.state import rows_from_wire


def asked_requests(sent: Mapping[str, Any]) -> list[Request]:
    """`sent` is the `Asks` of static/types.d.ts."""
    return [
        Request(**{**address, "options": json.dumps(address.get("options", {}), sort_keys=True)})
        for address in sent.get("addresses", ())
    ]


def named_rows(sent: Mapping[str, Any]) -> dict[str, RowNumbers]:
    """The sets of rows that those requests' options name."""
    return {name: np.array(rows_from_wire(wire), np.intp) for name, wire in sent.get("rows", {}).items()}
