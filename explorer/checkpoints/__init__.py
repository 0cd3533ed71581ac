"""Open a checkpoint of any layout in one process, without running its code.

finding/ turns a path into files, formats/ parses each, and layouts/ joins them into tensors that are only references
to bytes. `planning` lines those up with a model, and `loading` reads the ones it needs.
"""

from explorer.checkpoints.loading import load_checkpoint, read_checkpoint
from explorer.checkpoints.options import Checkpoint
from explorer.checkpoints.report import Report
from explorer.checkpoints.series import find_series

__all__ = ["Checkpoint", "Report", "find_series", "load_checkpoint", "read_checkpoint"]
