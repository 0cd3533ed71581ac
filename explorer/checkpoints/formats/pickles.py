"""Read a pickle as data. Nothing is imported and nothing is called, so there is no allow-list to get wrong.

`pickle.Unpickler` is not safe even with a harmless `find_class`: a memo index makes it allocate gigabytes, and a
nested tuple used as a key makes it hash for ever or overflow the C stack. Here time and memory stay in proportion
to the pickle's length.
"""

import pickletools
from dataclasses import dataclass, field
from typing import Any, Protocol


class Stream(Protocol):
    def read(self, size: int, /) -> bytes: ...
    def readline(self) -> bytes: ...


@dataclass(frozen=True)
class Global:
    """The name of a class or a function."""

    module: str
    name: str


@dataclass(eq=False, repr=False, slots=True)
class InertObject:
    """What would have been called to make an object, and with what."""

    maker: Any
    args: Any = ()
    state: Any = None
    items: dict[Any, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.maker.name if isinstance(self.maker, Global) else ""

    @property
    def fields(self) -> dict[Any, Any]:
        """The attributes, whether they were in a `__dict__` or in slots."""
        return attributes(self.state)


class InertDict(dict[Any, Any]):
    """An OrderedDict or a defaultdict. `state` has its attributes, such as a state dict's `_metadata`."""

    state: Any = None


def attributes(state: Any) -> dict[Any, Any]:
    if isinstance(state, tuple) and len(state) == 2:
        state = state[1] or state[0]
    return state if isinstance(state, dict) else {}


PERSISTENT = Global("pickle", "persistent_id")
"""The maker of a reference to data outside the pickle: for torch, a storage."""

_OPCODES = {opcode.code.encode("latin-1"): (opcode.name, opcode.arg) for opcode in pickletools.opcodes}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_TUPLES = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
_LITERAL_TYPES = ("int", "int_or_bool", "float", "str", "bytes", "bytes_or_str", "bytearray")
_LITERALS = {
    opcode.name
    for opcode in pickletools.opcodes
    if opcode.arg and len(opcode.stack_after) == 1 and opcode.stack_after[0].name in _LITERAL_TYPES
}
_CLOSES_MARK = {"TUPLE", "LIST", "FROZENSET", "DICT", "SETITEMS", "APPENDS", "ADDITEMS", "POP_MARK", "INST", "OBJ"}
MAX_NAME = 1000


def load(stream: Stream, references: list[InertObject] | None = None) -> Any:
    """The next pickle in `stream`, as dicts, lists, tuples, scalars, `Global`s and `InertObject`s. Sets become lists.

    Persistent ids are also added to `references`.
    """
    stack: list[Any] = []
    marks: list[list[Any]] = []
    memo: dict[int, Any] = {}
    copied: dict[int, Any] = {}
    while True:
        code = stream.read(1)
        if code not in _OPCODES:
            raise ValueError("its pickle is garbled" if code else "its pickle is truncated")
        op, argument = _OPCODES[code]
        value: Any = argument.reader(stream) if argument else None  # type: ignore[arg-type]
        if op in ("LONG_BINPUT", "BINPUT", "PUT"):
            memo[value & 0xFFFFFFFF] = stack[-1]
        elif op in _LITERALS:
            stack.append(value)
        elif op in ("BINGET", "LONG_BINGET", "GET"):
            stack.append(memo[value])
        elif op == "MEMOIZE":
            memo[len(memo)] = stack[-1]
        elif op in _TUPLES:
            stack.append(tuple([stack.pop() for _ in range(_TUPLES[op])][::-1]))
        elif op in _CONSTANTS:
            stack.append(_CONSTANTS[op])
        elif op == "MARK":
            marks.append(stack)
            stack = []
        elif op in ("REDUCE", "NEWOBJ"):
            args = stack.pop()
            stack[-1] = _call(stack[-1], args, copied)
        elif op in _CLOSES_MARK:
            items, stack = stack, marks.pop()
            _close_mark(op, value, items, stack)
        elif op == "BINPERSID":
            stack[-1] = InertObject(PERSISTENT, stack[-1])
            if references is not None:
                references.append(stack[-1])
        elif op == "STOP":
            return stack.pop()
        else:
            _step(op, value, stack)


def _close_mark(op: str, value: Any, items: list[Any], stack: list[Any]) -> None:
    if op == "TUPLE":
        stack.append(tuple(items))
    elif op in ("LIST", "FROZENSET"):
        stack.append(items)
    elif op in ("DICT", "SETITEMS"):
        if op == "DICT":
            stack.append({})
        _set_items(stack[-1], items)
    elif op in ("APPENDS", "ADDITEMS"):
        _append(stack[-1], items)
    elif op == "INST":
        stack.append(InertObject(_global(*value.split(" ", 1)), tuple(items)))
    elif op == "OBJ":
        stack.append(InertObject(items[0], tuple(items[1:])))


def _step(op: str, value: Any, stack: list[Any]) -> None:
    if op == "EMPTY_DICT":
        stack.append({})
    elif op in ("EMPTY_LIST", "EMPTY_SET"):
        stack.append([])
    elif op == "BUILD":
        state = stack.pop()
        if isinstance(stack[-1], InertObject | InertDict):
            stack[-1].state = state
    elif op == "SETITEM":
        item, key = stack.pop(), stack.pop()
        _set_items(stack[-1], [key, item])
    elif op == "APPEND":
        item = stack.pop()
        _append(stack[-1], [item])
    elif op == "GLOBAL":
        stack.append(_global(*value.split(" ", 1)))
    elif op == "STACK_GLOBAL":
        name = stack.pop()
        stack[-1] = _global(stack[-1], name)
    elif op == "NEWOBJ_EX":
        _, args = stack.pop(), stack.pop()
        stack[-1] = InertObject(stack[-1], args)
    elif op == "POP":
        stack.pop()
    elif op == "DUP":
        stack.append(stack[-1])
    elif op in ("EXT1", "EXT2", "EXT4", "PERSID", "NEXT_BUFFER"):
        stack.append(InertObject(None))


def _global(module: Any, name: Any) -> Global:
    if not all(isinstance(part, str) and len(part) < MAX_NAME for part in (module, name)):
        raise ValueError("its pickle names a class improperly")
    return Global(module, name)


def _call(maker: Any, args: Any, copied: dict[int, Any]) -> Any:
    if isinstance(maker, Global) and isinstance(args, tuple):
        if maker.name == "Size" and maker.module == "torch" and len(args) == 1:
            return args[0]
        if maker.module == "collections" and maker.name in ("OrderedDict", "defaultdict"):
            result = InertDict()
            # Python 2 passed the items as a list. Copying one list over and over would take quadratic memory.
            if args and isinstance(args[0], list) and id(args[0]) not in copied:
                copied[id(args[0])] = args[0]
                for key, item in args[0]:
                    _set_items(result, [key, item])
            return result
    return InertObject(maker, args)


def _set_items(target: Any, items: list[Any]) -> None:
    mapping = target.items if isinstance(target, InertObject) else target
    if not isinstance(mapping, dict):
        raise ValueError("its pickle sets an item of something that has none")
    for key, item in zip(items[::2], items[1::2], strict=True):
        cheap = isinstance(key, InertObject) or (isinstance(key, int) and abs(key) < 2**60)
        cheap = cheap or (isinstance(key, str) and len(key) < MAX_NAME)
        mapping[key if cheap else InertObject(None, (key,))] = item


def _append(target: Any, items: list[Any]) -> None:
    if isinstance(target, InertObject):
        target.items.update(enumerate(items, len(target.items)))
    else:
        target.extend(items)
