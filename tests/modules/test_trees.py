"""A changed tree is a copy: the user's own items stay as they were."""

from collections import UserDict
from collections.abc import MutableMapping

import pytest

from explorer.modules.trees import map_leaves, replaced


class SlottedRecord(MutableMapping):
    __slots__ = ("entries",)

    def __init__(self, **entries):
        self.entries = entries

    def __getitem__(self, key):
        return self.entries[key]

    def __setitem__(self, key, value):
        self.entries[key] = value

    def __delitem__(self, key):
        del self.entries[key]

    def __iter__(self):
        return iter(self.entries)

    def __len__(self):
        return len(self.entries)


class Record(SlottedRecord):
    entries = None  # Hides the slot, so that it is an ordinary attribute.


@pytest.mark.parametrize("change", [lambda tree: replaced(tree, ("x",), 2), lambda tree: map_leaves(abs, tree)])
@pytest.mark.parametrize(
    ("kind", "becomes"), [(dict, dict), (UserDict, UserDict), (Record, Record), (SlottedRecord, dict)]
)
def test_a_changed_mapping_shares_no_entries_with_the_original(change, kind, becomes):
    original = kind(x=-2, y=5)
    changed = change(original)
    assert (type(changed), dict(changed)) == (becomes, {"x": 2, "y": 5})
    assert dict(original) == {"x": -2, "y": 5}
