"""Lightning, under either of its names, and the oldest versions that the callbacks support."""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from packaging.version import Version

from explorer.base.errors import ExplorerError, LibraryMissing

OLDEST_TORCH = "2.1"
OLDEST_LIGHTNING = "2.2"

_NAMESPACES = ("lightning.pytorch", "pytorch_lightning")


def namespace(trainer: Any) -> ModuleType:
    """`lightning.pytorch` or `pytorch_lightning`, whichever the trainer came from. Their classes are unrelated."""
    return next(module for module in _INSTALLED if isinstance(trainer, module.Trainer))


def _require(package: str, oldest: str) -> None:
    found = import_module(package).__version__
    if Version(found).release < Version(oldest).release:
        raise ExplorerError(
            f"explorer's Lightning callbacks need {package} {oldest} or later, and this is {found}. "
            f"Upgrade it with: pip install --upgrade {package}"
        )


def _import_namespaces() -> list[ModuleType]:
    modules, errors = [], []
    for name in _NAMESPACES:
        try:
            modules.append(import_module(name))
        except Exception as error:  # A stale install of one name must not block the other.
            errors.append(error)
    if not modules:
        raise LibraryMissing(
            f"explorer.lightning needs Lightning, which could not be imported ({errors[0]}). "
            "Install it with: pip install lightning"
        ) from errors[0]
    return modules


_INSTALLED = _import_namespaces()

if TYPE_CHECKING:
    from lightning.pytorch import Callback as Callback
else:

    class Callback(*(module.Callback for module in _INSTALLED)):
        """A callback to both namespaces, since each one's Trainer accepts only its own kind."""

        def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
            _require("torch", OLDEST_TORCH)
            _require(namespace(trainer).__name__.partition(".")[0], OLDEST_LIGHTNING)
