"""A checkpoint's tensors by name, and which of them are the weights when there is no model to say."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from explorer.base.errors import CheckpointError
from explorer.base.wording import some
from explorer.checkpoints.formats.envelope import Key
from explorer.checkpoints.tensors import LazyTensor
from explorer.checkpoints.values import Unreadable
from explorer.modules.wrappers import WRAPPERS

Parts = tuple[str, ...]
"""A name, split at its dots."""

_USUAL_CONTAINER = re.compile(r"(model|net|network|module)(_?(state|weights))?(_?dict)?|state_?dict|weights|params")
_MAX_COMPARED = 64


@dataclass(frozen=True, eq=False)
class Entry:
    """The first `depth` parts of the name are the envelope's. The rest are a state dict's key."""

    parts: Parts
    depth: int
    tensor: LazyTensor
    saved_as: str = ""

    @property
    def name(self) -> str:
        """As the file has it."""
        return self.saved_as or ".".join(self.parts)

    def moved(self, parts: Parts) -> "Entry":
        return replace(self, parts=parts, saved_as=self.name)

    @property
    def container(self) -> Parts:
        return self.parts[: self.depth]


def parts_of(name: str) -> Parts:
    return tuple(part for part in name.split(".") if part)


def without_wrappers(parts: Parts, wrappers: frozenset[str] = WRAPPERS) -> Parts:
    return tuple(part for part in parts if part not in wrappers)


def entries_of(tensors: Mapping[Key, LazyTensor]) -> list[Entry]:
    return [Entry(parts_of(".".join(key)), len(parts_of(".".join(key[:-1]))), value) for key, value in tensors.items()]


def common_prefix(names: Iterable[Parts]) -> Parts:
    columns = zip(*names, strict=False)
    return tuple(column[0] for column in itertools.takewhile(lambda column: len(set(column)) == 1, columns))


def looks_like_weights(key: Sequence[str], tensor: LazyTensor) -> bool:
    """Tells a state dict's entries from a loss or a random state that was saved beside them."""
    if isinstance(tensor, Unreadable) and "module" in tensor.what:
        return True
    return bool(key) and ("." in key[-1] or key[-1].startswith(("weight", "bias", "_flat_param", "flat_param")))


def containers_of(entries: Sequence[Entry]) -> dict[Parts, list[Entry]]:
    """The dicts that hold weights, each with its entries."""
    containers: dict[Parts, list[Entry]] = defaultdict(list)
    for entry in entries:
        containers[entry.container].append(entry)
    likely = {
        container: own
        for container, own in containers.items()
        if any(looks_like_weights([".".join(entry.parts[entry.depth :])], entry.tensor) for entry in own)
    }
    return likely or containers


def shared_prefixes(entries: Sequence[Entry]) -> list[Parts]:
    """Where a state dict's own names may begin, shortest first."""
    shared = [common_prefix(entry.parts[:-1] for entry in own) for own in containers_of(entries).values()]
    return sorted(dict.fromkeys(name[:length] for name in shared for length in range(len(name) + 1)), key=len)


def place_under(root: Parts, path: Parts) -> Parts:
    """The prefix for the weights of the submodule at `path`, if they were saved under the name of one of its parents.

    A SentenceTransformer saves as "0" what it holds as "0.model". Any other `root` stays as it is.
    """
    ends = [at + 1 for at, part in enumerate(path) if (part,) == root[-1:]]
    return (*root, *path[ends[-1] :]) if ends else root


def select(entries: Sequence[Entry], key: str, where: str) -> tuple[Parts, list[Entry]]:
    """The entries under `key`, which may leave out leading parts, and its name in full."""
    wanted = parts_of(key)
    spellings = [wanted, parts_of(key.replace("/", "."))]
    for start, wanted in itertools.product(range(max((len(e.parts) for e in entries), default=0)), spellings):
        end = start + len(wanted)
        under = [e for e in entries if e.parts[start:end] == wanted and (len(e.parts) > end or _is_module(e))]
        roots = list(dict.fromkeys(entry.parts[:end] for entry in under))
        if len(roots) > 1:
            raise CheckpointError(f"key={key!r} could mean {choices(roots)} in {where}. Give one of those.")
        if roots:
            return roots[0], [replace(entry, depth=max(entry.depth, end)) for entry in under]
    tops = dict.fromkeys(e.parts[: e.depth + extra] for extra in (0, 1) for e in entries if e.parts[e.depth + 1 :])
    known = choices(top for top in tops if top) or "no key"
    raise CheckpointError(
        f"{where} holds no weights under key={key!r}. It has them under {known}. `explorer inspect` lists them all."
    )


def _is_module(entry: Entry) -> bool:
    return isinstance(entry.tensor, Unreadable)


def choices(roots: Iterable[Parts]) -> str:
    return some((repr(".".join(root)) for root in roots), 12)


def ambiguous(where: str, roots: Sequence[Parts]) -> CheckpointError:
    return CheckpointError(
        f"{where} holds {len(roots)} sets of weights that could be meant: {choices(roots)}. "
        f"Choose one with key=, as in key={'.'.join(roots[0])!r} (--key on the command line)."
    )


def state_dict_of(entries: Sequence[Entry], root: Parts | None, where: str) -> tuple[Parts, dict[str, Entry]]:
    """The weights under the names that their model gave them, and where they were. `root` is the user's choice."""
    containers = containers_of(entries)
    if root is None:
        containers = _without_copies(containers, where)
        root = _descend(list(containers))
    if root in containers and _is_dotted(containers[root]):
        chosen = containers[root]
    else:
        chosen = [entry for entry in entries if entry.parts[: len(root)] == root]
        if len(containers) > 1:  # Dicts side by side, such as a trunk and its heads: loose tensors are not the model's.
            chosen = [entry for entry in chosen if entry.container in containers or entry.container != root]
    names = [without_wrappers(entry.parts[len(root) :]) for entry in chosen]
    while names and all(len(name) > 1 and name[0] == "module" for name in names):
        names = [name[1:] for name in names]
    if len(set(names)) < len(names):
        names = [entry.parts[len(root) :] for entry in chosen]
    return root, {".".join(name): entry for name, entry in zip(names, chosen, strict=True)}


def _is_dotted(entries: Sequence[Entry]) -> bool:
    return any(len(entry.parts) > entry.depth + 1 for entry in entries)


def _without_copies(containers: dict[Parts, list[Entry]], where: str) -> dict[Parts, list[Entry]]:
    """Refuse to choose between a model and its twin. Two names for the very same tensors are no choice."""
    distinct = {frozenset(entry.tensor for entry in own): container for container, own in reversed(containers.items())}
    containers = {container: own for container, own in containers.items() if container in set(distinct.values())}
    names = {container: _inner_names(own) for container, own in itertools.islice(containers.items(), _MAX_COMPARED)}
    duplicates = [
        container
        for pair in itertools.combinations(names, 2)
        if 2 * len(names[pair[0]] & names[pair[1]]) > max(len(names[pair[0]]), len(names[pair[1]]))
        and all(
            _is_dotted(containers[container]) or _USUAL_CONTAINER.fullmatch("".join(pair[0][-1:])) for container in pair
        )
        for container in pair
    ]
    if duplicates:
        raise ambiguous(where, list(dict.fromkeys(duplicates)))
    return containers


def _inner_names(entries: Sequence[Entry]) -> set[tuple[Parts, tuple[int, ...]]]:
    shared = len(common_prefix(entry.parts[:-1] for entry in entries))
    return {(without_wrappers(entry.parts[shared:]), entry.tensor.shape) for entry in entries}


def _descend(containers: list[Parts]) -> Parts:
    """Follow the envelope while there is one way on, or one that is named as a model's usually is."""
    root: Parts = ()
    while root not in containers and containers:
        ways = list(dict.fromkeys(container[len(root)] for container in containers))
        usual = [way for way in ways if _USUAL_CONTAINER.fullmatch(way)]
        if len(ways) > 1 and len(usual) != 1:
            break
        root = (*root, (usual or ways)[0])
        containers = [container for container in containers if container[: len(root)] == root]
    return root
