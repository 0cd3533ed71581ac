"""The `%explore` magic: a line of text, turned into a session and its view."""

import ast
import inspect
import os
import re
from collections.abc import Mapping
from typing import Any

from IPython.core.magic import Magics, line_magic, magics_class, needs_local_scope, no_var_expand
from IPython.display import display

from explorer.base.errors import ExplorerError
from explorer.base.wording import did_you_mean
from explorer.modules.layers import POOLS

_WORDS = ("layer", "method", "color", "name", "metadata_key")
_WORDS_OR_EXPRESSIONS = {
    "checkpoint": (),
    "cache": (),
    "metadata": (),
    "edits": (),
    "layers": (),
    "device": ("cpu", "cuda", "mps"),
    "pool": POOLS,
    "task": ("auto", "multiclass", "multilabel", "regression"),
}
_EXPRESSIONS = ("limit", "tokenizer", "forward", "labels", "images", "class_names", "batch_size", "preprocess")
_PIECE = re.compile(r"""(?<!\w)[rbfRBF]{0,2}(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|\s+|.""")
_USAGE = "Write %explore MODEL DATA [--checkpoint PATH], or see %explore --help."


@magics_class
class ExplorerMagics(Magics):
    @no_var_expand
    @needs_local_scope
    @line_magic
    def explore(self, line: str, local_ns: dict[str, Any] | None = None) -> Any:
        """Show what a model makes of its data.

            %explore MODEL DATA [options]
            %explore model val_loader --checkpoint "my runs/epoch=3.ckpt" --layer global_pool --method umap
            %explore model {"train": train_set, "val": val_set} --color split

        MODEL and DATA are Python expressions. The session is left in the variable `session`, and is also returned.

        --checkpoint PATH   A file, folder, run folder or glob, or an expression that gives one or a list.
        --layer NAME        The layer to open at. By default, the one before the head.
        --method NAME       pca, umap (the default) or tsne.
        --limit N           Use a seeded sample of N items, from each split.
        --color NAME        label (the default), prediction, loss, a metadata column, ...
        --name VARIABLE     Leave the session under another name.
        --tokenizer TOK     For text: an expression that gives the model's Hugging Face tokenizer.
        --layers A,B        Capture these first, instead of the main layers.
        --pool, --task, --device, --cache, --metadata
                            Session's options, as a word, a path or an expression.
        --edits PATH        The CSV that keeps tags, new labels and exclusions.
        --metadata-key NAME The metadata's column of file names, to join on.
        --forward, --labels, --images, --class-names, --batch-size, --preprocess
                            Session's options, as an expression.

        In a word or a path, $name and {expression} are filled in.
        """
        words = _split(line)
        if not words or {"-h", "--help"} & set(words):
            print(inspect.getdoc(ExplorerMagics.explore))
            return None
        from explorer.projection import Settings
        from explorer.session import Session

        assert self.shell is not None
        scope = {**self.shell.user_ns, **(local_ns or {})}
        positional, flags = _sort(words)
        options = {name: _value(name, text, scope) for name, text in flags.items()}
        shown = {name: options.pop(name) for name in ("layer", "method", "color") if name in options}
        variable = options.pop("name", None) or self._free_name(Session)
        if not variable.isidentifier():
            raise ExplorerError(f"--name {variable} is not a Python name. Use letters, digits and underscores.")
        Settings.parse(shown.get("method", "umap"))
        model, data = (_evaluate(text, scope) for text in _two_expressions(positional))

        session = self.shell.user_ns[variable] = Session(model, data, **options)
        display(session.view(**shown))
        session._shown_in = self.shell.execution_count
        return session

    def _free_name(self, kind: type) -> str:
        assert self.shell is not None
        if isinstance(self.shell.user_ns.get("session"), kind | None):
            return "session"
        print("`session` is taken, so this one is in `explorer_session`.")
        return "explorer_session"


def _split(line: str) -> list[str]:
    """Cut at the spaces that are outside quotes and brackets, and drop a comment."""
    words, depth = [""], 0
    for piece in _PIECE.findall(line):
        depth += (piece in ("(", "[", "{")) - (piece in (")", "]", "}"))
        if piece == "#" and depth <= 0 and not words[-1]:
            break
        if piece.isspace() and depth <= 0:
            words.append("")
        else:
            words[-1] += piece
    return [word for word in words if word]


def _sort(words: list[str]) -> tuple[list[str], dict[str, str]]:
    """The words before the first flag, and each flag's text: all up to the next one, so a path needs no quotes."""
    known = [*_WORDS, *_WORDS_OR_EXPRESSIONS, *_EXPRESSIONS]
    positional: list[str] = []
    flags: dict[str, list[str]] = {}
    current = positional
    for word in words:
        if not re.match(r"--[A-Za-z]", word):
            current.append(word)
            continue
        flag, _, value = word.partition("=")
        name = flag[2:].replace("-", "_")
        if name not in known:
            near = did_you_mean(name, known, lambda option: f"--{option.replace('_', '-')}")
            raise ExplorerError(f"%explore has no option {flag}.{near} %explore --help lists them.")
        current = flags[name] = [value] if value else []
    for name, value_words in flags.items():
        if not value_words:
            raise ExplorerError(f"--{name.replace('_', '-')} needs a value. See %explore --help.")
    return positional, {name: " ".join(value_words) for name, value_words in flags.items()}


def _two_expressions(words: list[str]) -> tuple[str, str]:
    for at in range(1, len(words)):
        model, data = " ".join(words[:at]).removesuffix(","), " ".join(words[at:])
        if _parses(model) and _parses(data):
            return model, data
    raise ExplorerError(f"cannot read {' '.join(words)!r} as a model and its data. {_USAGE}")


def _value(name: str, text: str, scope: dict[str, Any]) -> Any:
    if name in _EXPRESSIONS:
        return _evaluate(text, scope)
    if (name, text) == ("metadata_key", "False"):
        return False
    quoted = re.fullmatch(r""""([^"]*)"|'([^']*)'""", text)
    # Unquoted as a shell would, so that the backslashes of a Windows path stay.
    word = _fill(text[1:-1] if quoted else text, scope)
    is_path = os.path.exists(os.path.expanduser(text))  # noqa: PTH110, PTH111  Unlike pathlib, these take any text.
    plain = quoted or name in _WORDS or text in _WORDS_OR_EXPRESSIONS[name] or is_path
    if not plain and _parses(text):
        try:
            value = eval(text, scope)
        except Exception as error:
            if name != "layers" and (isinstance(ast.parse(text, mode="eval").body, ast.Call | ast.List | ast.Dict)):
                raise _failed(text, error) from error
        else:
            if _suits(name, value):
                return value
    return re.split(r"[,\s]+", word) if name == "layers" else word


def _suits(name: str, value: Any) -> bool:
    """Whether an expression's value was meant, and not a word that happens to parse, like the layer `0` or `fc`."""
    if name == "layers":
        return isinstance(value, list | tuple) and all(isinstance(entry, str) for entry in value)
    if name == "metadata":
        return isinstance(value, str | os.PathLike | Mapping | list) or hasattr(value, "iloc")
    return not isinstance(value, int | float | set)


def _fill(text: str, scope: dict[str, Any]) -> str:
    def value(match: re.Match[str]) -> str:
        try:
            return str(eval(match[1] or match[2], scope))
        except Exception:
            return match[0]

    return re.sub(r"\$([A-Za-z_]\w*)|\$?\{([^{}]+)\}", value, text)


def _parses(text: str) -> bool:
    try:
        ast.parse(text, mode="eval")
    except SyntaxError:
        return False
    return True


def _evaluate(text: str, scope: dict[str, Any]) -> Any:
    try:
        return eval(text, scope)
    except Exception as error:
        raise _failed(text, error) from (None if isinstance(error, NameError | SyntaxError) else error)


def _failed(text: str, error: Exception) -> ExplorerError:
    return ExplorerError(
        f"cannot evaluate {text!r} ({type(error).__name__}: {error}). Run the cell that defines it first."
    )
