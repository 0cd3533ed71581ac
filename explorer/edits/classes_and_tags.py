"""The classes and tags that an edit may name."""

import numbers
from typing import Any

from explorer.base.errors import DataError
from explorer.base.wording import did_you_mean, some
from explorer.data.class_order import plain_name
from explorer.data.samples import Samples

MOST_TAGS = 200
_LONGEST_TAG = 100


def checked_tag(name: Any) -> str:
    if not isinstance(name, str) or not 0 < len(name.strip()) <= _LONGEST_TAG:
        raise DataError(f"a tag is a text of 1 to {_LONGEST_TAG} characters, such as 'blurry', not {name!r:.120}.")
    if any(char < " " or "\x7f" <= char <= "\x9f" or "\ud800" <= char <= "\udfff" for char in name.strip()):
        raise DataError(f"the tag {name!r} has a line break or another control character. Write it on one line.")
    return name.strip()


def check_tag_count(count: int) -> None:
    if count > MOST_TAGS:
        raise DataError(
            f"that makes {count:,} different tags, and each is a column, so there may be {MOST_TAGS}. "
            "For values that differ from row to row, use session.add_column."
        )


def why_not_relabel(samples: Samples) -> str | None:
    kind = samples.label_kind or samples.task
    if kind in ("multilabel", "regression"):
        what = "multi-label" if kind == "multilabel" else "continuous"
        return f"Relabelling needs one class a row, and these labels are {what}. Tag or exclude the rows instead."
    if not samples.class_values:
        return "Relabelling needs classes, and these rows have none. Pass labels=, or tag the rows instead."
    return None


class Classes:
    """Finds a class by its value or its name. The result is the value as text, which is how the file holds it."""

    def __init__(self, samples: Samples) -> None:
        self._names = samples.class_names
        self.texts = {str(value).strip(): code for code, value in enumerate(samples.class_values)}
        self.are_numbers = not any(isinstance(value, str) for value in samples.class_values)
        self._by_name: dict[str, list[str]] = {}
        self._by_plain_name: dict[str, list[str]] = {}
        for text, code in self.texts.items():
            self._by_name.setdefault(self._names[code].strip(), []).append(text)
            self._by_plain_name.setdefault(plain_name(self._names[code]), []).append(text)

    def named(self, name: str) -> list[str]:
        """Several classes may share a name, as ImageNet's two cranes do."""
        return self._by_name.get(name) or self._by_plain_name.get(plain_name(name), [])

    def find(self, label: Any) -> str:
        """A number is a value. A text is a name first, since class folders may be called "1", "10" and "2"."""
        text, found = "", list[str]()
        if isinstance(label, str):
            text = label.strip()
            found = [] if text in self.texts and not self.are_numbers else self.named(text)
        elif isinstance(label, numbers.Real) and float(label).is_integer():
            text = str(int(float(label)) if isinstance(label, float | bool) else label)
        if len(found) > 1:
            raise DataError(f"the classes {some(found)} are all called {label!r}. Give the class's number.")
        if not found and text not in self.texts:
            raise self.unknown(label)
        return found[0] if found else text

    def unknown(self, label: Any) -> DataError:
        shown = [t if t == self._names[code] else f"{t} ({self._names[code]})" for t, code in self.texts.items()]
        return DataError(
            f"there is no class {label!r:.120}.{did_you_mean(str(label), self._names)} The classes are "
            f"{some(shown, 10)}. Rows that belong to none of them can be tagged or excluded."
        )
