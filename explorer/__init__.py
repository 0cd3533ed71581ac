"""See what each layer of a PyTorch model makes of its data.

%load_ext explorer
%explore model val_loader --checkpoint runs/epoch=1.ckpt
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

    from explorer.base.errors import ExplorerError
    from explorer.checkpoints import Checkpoint, load_checkpoint, read_checkpoint
    from explorer.monitor import Monitor, trace_inputs
    from explorer.recording.distributed import capture, gather_state_dict
    from explorer.session import Session

__version__ = "0.1.0"
__all__ = [
    "Checkpoint",
    "ExplorerError",
    "Monitor",
    "Session",
    "capture",
    "gather_state_dict",
    "load_checkpoint",
    "read_checkpoint",
    "trace_inputs",
]

# Importing torch takes seconds, so each name loads on first use.
_HOMES = {
    "Checkpoint": "checkpoints",
    "ExplorerError": "base.errors",
    "Monitor": "monitor",
    "Session": "session",
    "capture": "recording.distributed",
    "gather_state_dict": "recording.distributed",
    "load_checkpoint": "checkpoints",
    "read_checkpoint": "checkpoints",
    "trace_inputs": "monitor",
}


def __getattr__(name: str) -> Any:
    if name in ("lightning", "transformers"):
        return _import_module(f"explorer.{name}")
    if name in _HOMES:
        return getattr(_import_module(f"explorer.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'explorer' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


def load_ipython_extension(shell: "InteractiveShell") -> None:
    """Register `%explore`. IPython calls this for `%load_ext explorer`."""
    shell.register_magics(_import_module("explorer.magics").ExplorerMagics)
