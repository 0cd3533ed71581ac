"""What a data set tells about itself: class names, normalization, a tokenizer."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from explorer.data.labels import ClassNames, Task
from explorer.data.thumbnails import Normalization

_CHILD_ATTRIBUTES = (
    "dataset",
    "datasets",
    "collate",
    "collate_fn",
    "transform",
    "transforms",
    "tokenizer",
    "subset",
    "base",
)


def find_class_names(origin: Any) -> ClassNames | None:
    # Only through torch's own wrappers: the user's may give the classes other numbers.
    parts = list(_parts(origin, through=lambda part: _is_torchs_or_ours(type(part))))
    found = [names for part in parts if (names := _class_names(part))]
    remapped = any(_remaps(getattr(part, "target_transform", None), found[0]) for part in parts if found)
    return found[0] if found and not remapped and all(names == found[0] for names in found) else None


def find_model_class_names(modules: Iterable[Any], width: int) -> list[str] | None:
    """The names that a model, or a model inside it, gives its `width` outputs."""
    for module in modules:
        names = getattr(getattr(module, "config", module), "id2label", None) or _class_names(module)
        if isinstance(names, Mapping):
            by_number = {str(number): name for number, name in names.items()}
            names = [by_number.get(str(output)) for output in range(len(names))]
        named = isinstance(names, list | tuple) and len(names) == width and all(isinstance(n, str) for n in names)
        if named and names != [f"LABEL_{output}" for output in range(width)]:  # What transformers fills in.
            return [str(name) for name in names or ()]
    return None


def find_model_task(config: Any, width: int) -> Task | None:
    """What a Hugging Face config says of `width` logits, if it has a label for each."""
    if len(getattr(config, "id2label", None) or ()) != width:
        return None
    problem = getattr(config, "problem_type", None)
    if problem == "multi_label_classification":
        return "multilabel"
    return "regression" if problem == "regression" or width == 1 else "multiclass"


def find_normalization(origin: Any) -> Normalization | None:
    for part in _parts(origin):
        if type(part).__name__ == "Normalize" and hasattr(part, "mean") and hasattr(part, "std"):
            return np.asarray(part.mean).tolist(), np.asarray(part.std).tolist()
    return None


def find_tokenizer(*origins: Any) -> Any:
    return next(
        (part for part in _parts(origins) if "Tokenizer" in type(part).__name__ and hasattr(part, "decode")), None
    )


def _parts(thing: Any, depth: int = 8, through: Callable[[Any], bool] = lambda part: True) -> Iterator[Any]:
    """The object, and the data sets, transforms and functions behind it."""
    if thing is None or depth == 0 or (hasattr(thing, "shape") and not hasattr(thing, "features")):
        return
    yield thing
    if not through(thing):
        return
    if isinstance(thing, list | tuple):
        linked = list(thing[:16])
    elif hasattr(thing, "__code__") and hasattr(thing, "__globals__"):
        names = [thing.__globals__.get(name) for name in thing.__code__.co_names]
        cells = [cell.cell_contents for cell in thing.__closure__ or () if "empty" not in repr(cell)]
        linked = [value for value in (*names, *cells) if "Tokenizer" in type(value).__name__]
    else:
        linked = [vars(thing).get(name) for name in _CHILD_ATTRIBUTES] if hasattr(thing, "__dict__") else []
    for part in linked:
        yield from _parts(part, depth - 1, through)


def _is_torchs_or_ours(kind: type) -> bool:
    return kind.__module__.startswith(("builtins", "torch.utils.data", "explorer.data"))


def _class_names(dataset: Any) -> ClassNames | None:
    features = getattr(dataset, "features", None)
    column = features.get("label", features.get("labels")) if isinstance(features, Mapping) else None
    for names in (
        getattr(dataset, "classes", None),
        getattr(dataset, "class_names", None),
        getattr(column, "names", None),
    ):
        if isinstance(names, list | tuple | np.ndarray) and all(isinstance(name, str) for name in names):
            return [str(name) for name in names]
        if isinstance(names, Mapping) and all(isinstance(name, str) for name in names.values()):
            return dict(names)
    return None


def _remaps(transform: Any, names: ClassNames) -> bool:
    """Whether a target transform gives the classes other numbers, so that their names no longer hold."""
    if transform is None:
        return False
    try:
        moved = [np.asarray(transform(label)) for label in range(len(names))]
        return any((value.item() if value.size == 1 else value.argmax()) != label for label, value in enumerate(moved))
    except Exception:
        return True
