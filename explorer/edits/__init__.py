"""The user's tags, new labels and exclusions: their CSV file, and what they make of the rows. See docs/edits.md."""

from explorer.edits.applying import RowEdits, apply_edits, with_columns
from explorer.edits.editor import Edits
from explorer.edits.row_keys import RowKeys

__all__ = ["Edits", "RowEdits", "RowKeys", "apply_edits", "with_columns"]
