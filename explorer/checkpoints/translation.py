"""A checkpoint's tensors, after a step that brings them nearer to what the model holds."""

from dataclasses import dataclass

from explorer.checkpoints.entries import Entry


@dataclass(frozen=True)
class Translation:
    entries: list[Entry]
    optional: frozenset[str] = frozenset()
    """The model's names that a checkpoint of this kind need not hold."""
    left: tuple[str, ...] = ()
    """Saved names that were set aside, since the model has no use for them."""
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    def then(self, later: "Translation") -> "Translation":
        """Both steps, where `later` began with this one's entries."""
        return Translation(
            later.entries,
            self.optional | later.optional,
            self.left + later.left,
            self.notes + later.notes,
            self.warnings + later.warnings,
        )
