"""What an exported page needs in order to keep edits, and to write their file as Python does."""

from typing import Any

import numpy as np

from explorer.base.hashing import digest
from explorer.edits.csv_format import VERSION
from explorer.sources.edited import edits_of
from explorer.sources.source import Source


def page_edits(source: Source, layer: str) -> dict[str, Any] | None:
    """The `EditsFile` of view/static/types.d.ts. `layer` is one that is captured."""
    if (edits := edits_of(source)) is None:
        return None
    keys, contents = edits.keys, edits.contents
    fingerprints = keys.fingerprints(np.arange(len(keys.items))) if keys.kind else None
    known_by: list[Any] = [keys.sizes, keys.items, keys.labels, fingerprints, keys.paths, keys.ids]
    if fingerprints is None or not fingerprints.any():
        # Without pictures or texts, only their values tell these rows from other data's.
        usual = source.default_layer
        known_by.append(source.memo(usual if usual in source.captured() else layer).digest)
    splits = []
    for split, size in keys.sizes.items():
        name = contents.names.get(split, split)
        check = contents.checks.get(name) or keys.data_check(split)
        splits.append({"split": name, "split_size": str(size), "data_check": check})
    return {
        "name": edits.path.name if edits.path else "edits.csv",
        "header": list(contents.header),
        "lines": contents.written(),
        "splits": splits,
        "kind": keys.kind,
        "fingerprints": fingerprints,
        "paths": keys.paths,
        "ids": keys.ids,
        "version": str(VERSION),
        "classNames": [keys.class_names.get(str(value).strip(), "") for value in keys.samples.class_values],
        "dataId": digest(known_by),
        "editsId": digest(edits.to_csv()),
    }
