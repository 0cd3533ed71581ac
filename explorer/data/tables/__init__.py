"""Users' table files, as people, programs and spreadsheets save them. Libraries decode and parse them."""

from explorer.data.tables.decoding import FORMATS, read_cells, read_table
from explorer.data.tables.json_lines import from_records
from explorer.data.tables.table import Table
from explorer.data.tables.typed_cells import printed_values

__all__ = ["FORMATS", "Table", "from_records", "printed_values", "read_cells", "read_table"]
