"""What an exported page needs in order to keep edits, and to write their file as Python does."""

from typing import Any

from explorer.base.hashing import digest
from explorer.edits.csv_format import VERSION
from explorer.sources.edited import edits_of
from explorer.sources.source import Source


def page_edits(source: Source, layer: str) -> dict[str, Any] | None:
    """The `EditsFile` of view/static/types.d.ts. `layer` is one that is captured."""
    if (edits := edits_of(source)) is None:
        return None
    page, keys = edits.for_page(), edits.keys
    known_by: list[Any] = [keys.sizes, keys.items, keys.labels, page.fingerprints, page.paths, page.ids]
    if page.fingerprints is None or not page.fingerprints.any():
        # Without pictures or texts, only their values tell these rows from other data's.
        usual = source.default_layer
        known_by.append(source.memo(usual if usual in source.captured() else layer).digest)
    return vars(page) | {
        "version": str(VERSION),
        "classNames": [keys.class_names.get(str(value).strip(), "") for value in keys.samples.class_values],
        "dataId": digest(known_by),
        "editsId": digest(edits.to_csv()),
    }
