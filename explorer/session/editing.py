"""Tags, new labels, exclusions and the user's own columns."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pandas as pd

from explorer.base.errors import DataError
from explorer.data.row_choice import by_row
from explorer.data.samples import OWN_COLUMNS
from explorer.edits.applying import EDIT_COLUMNS
from explorer.edits.listing import as_table
from explorer.session.core import SessionCore

if TYPE_CHECKING:
    from torch.utils.data import Dataset

_RESERVED = (*OWN_COLUMNS, "correct", "trust", "prediction_depth", "none", *EDIT_COLUMNS)


class Editing(SessionCore):
    @property
    def edits(self) -> pd.DataFrame:
        """The edits in force, as their file has them now: a line for each row and action.

        It has `row`, `item`, `action` ("tag", "relabel", "keep" or "exclude"), `value` (the tag or the new label),
        `original_label` and, where they apply, `split`, `path`, `id`, the classes' names and your own columns. `row` is
        missing for an item that is not among the rows. `edits.attrs["path"]` is the file, once there is one.
        """
        self._edits.reload()
        return as_table(self._edits)

    def tag(self, rows: Any, name: str) -> None:
        """Mark rows with a name. They are then True in the column `tag_<name>` of `samples`.

            session.tag(session.last_view.selected, "blurry")

        Args:
            rows: Row numbers, a mask with an entry for each row, or a table indexed by row.
            name: Any text of up to 100 characters. A row may have several tags.
        """
        self._edits.apply("tag", rows, name)

    def untag(self, rows: Any, name: str) -> None:
        """Take a tag off rows.

            session.untag([7], "blurry")

        Args:
            rows: As for `tag`. Those that lack the tag stay as they are.
            name: The tag.
        """
        self._edits.apply("untag", rows, name)

    def relabel(self, rows: Any, label: Any) -> None:
        """Give rows another class. Colors and scores follow at once, and `samples` gains `original_label`.

            suspects = session.suspects().head(20)
            session.relabel(suspects.index, suspects["suggested_label"])

        Args:
            rows: Row numbers, a mask with an entry for each row, or a table indexed by row.
            label: A class, by its value or its name, or one for each row. A Series follows its index. The original
                label takes a relabelling back.
        """
        self._edits.apply("relabel", rows, label)

    def keep(self, rows: Any) -> None:
        """Record that rows were looked at and their labels are right. They are then `reviewed` in `samples`.

            session.keep([12, 40])

        Args:
            rows: Row numbers, a mask with an entry for each row, or a table indexed by row.
        """
        self._edits.apply("keep", rows)

    def exclude(self, rows: Any) -> None:
        """Leave rows out of the scores and of `corrected`. They stay in `samples`, where they are `excluded`.

            session.exclude(session.duplicates().query("distance == 0"))

        Args:
            rows: Row numbers, a mask with an entry for each row, or a table indexed by row.
        """
        self._edits.apply("exclude", rows)

    def include(self, rows: Any) -> None:
        """Take back the exclusion of rows.

            session.include(session.samples["excluded"])

        Args:
            rows: As for `exclude`. Those that are not excluded stay as they are.
        """
        self._edits.apply("include", rows)

    def undo(self) -> str | None:
        """Take back this session's last edit, from Python or from a view. Another kernel's edits stay.

            session.undo()      # 'relabel 20 rows'

        Returns:
            What was taken back, or None if there was nothing.
        """
        return self._edits.undo()

    def add_column(self, name: str, values: Any) -> None:
        """Add your own values to `samples`, to color and filter by. `save` keeps them; the edits file does not.

            session.add_column("brightness", images.mean((1, 2, 3)))

        Args:
            name: The column's name. One that you added before is replaced.
            values: A value for each row, or a Series indexed by row, which may leave rows out.
        """
        table = self._source.samples.table
        if not isinstance(name, str) or not name.strip():
            raise DataError(f"add_column takes the column's name first, such as 'brightness', not {name!r:.60}.")
        if name not in self._edits.columns and (name in table or name in _RESERVED):
            raise DataError(f"{name!r} is the name of one of the session's own columns or colors. Choose another.")
        self._edits.set_column(name, by_row(values, table, f"the column {name!r}").rename(name).copy())

    def corrected(self, dataset: Any, *, split: str | None = None) -> Dataset[Any]:
        """Make a data set to train on: without the excluded items, and with the new labels.

            loader = DataLoader(session.corrected(train_set), batch_size=64, shuffle=True, num_workers=4)

        Args:
            dataset: The same items in the same order as the session's, with any transforms: a Dataset, a Hugging
                Face Dataset, `(inputs, labels)`, a dict of columns, or a DataLoader. It is left as it was.
            split: Which split it is, where its length and labels do not tell.

        Returns:
            A Dataset with the edits made so far, those of items outside `limit=` too. Its `indices` has each item's
            number in `dataset`.
        """
        from explorer.edits.corrected import correct

        self._edits.reload()
        return correct(dataset, self._edits, split)
