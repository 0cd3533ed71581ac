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


class OwnAttributes(SlottedRecord):
    entries = property(vars, lambda self, entries: vars(self).update(entries))


class Nested(Record):
    def __init__(self, **entries):
        self.entries = UserDict(entries)


class Pairs(Record):
    def __init__(self, **entries):
        self.pairs = [[key, value] for key, value in entries.items()]

    entries = property(lambda self: dict(self.pairs))

    def __setitem__(self, key, value):
        next(pair for pair in self.pairs if pair[0] == key)[1] = value


class TableRow(Record):
    def __init__(self, **entries):
        self.columns = {key: [value] for key, value in entries.items()}

    entries = property(lambda self: {key: column[0] for key, column in self.columns.items()})

    def __setitem__(self, key, value):
        self.columns[key][0] = value


class AttributeDict(dict):
    def __init__(self, **entries):
        super().__init__(entries)
        self.__dict__ = self


class SlottedDict(dict):
    __slots__ = ()
    __getattr__ = dict.get


each_change = pytest.mark.parametrize(
    "change", [lambda tree: replaced(tree, ("x",), 2), lambda tree: map_leaves(abs, tree)]
)


@each_change
@pytest.mark.parametrize(
    ("kind", "becomes"),
    [
        *((kind, kind) for kind in (dict, UserDict, Record, OwnAttributes, AttributeDict, SlottedDict)),
        *((kind, dict) for kind in (SlottedRecord, Nested, Pairs, TableRow)),
    ],
)
def test_a_changed_mapping_shares_no_entries_with_the_original(change, kind, becomes):
    original = kind(x=-2, y=5)
    changed = change(original)
    assert (type(changed), dict(changed)) == (becomes, {"x": 2, "y": 5})
    assert dict(original) == {"x": -2, "y": 5}


@each_change
def test_entries_that_are_attributes_too_change_as_both(change):
    original = AttributeDict(x=-2, y=5)
    assert (change(original).x, original.x) == (2, -2)
