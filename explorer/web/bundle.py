"""Join JavaScript modules into one, since a widget's code and an offline page cannot import by path.

It reads the plain forms only: `import { a, b as c } from "./file.js";`, `export` before a function, class or
`const`, and `export default` in the entry. Each module keeps a scope of its own.
"""

import gzip
import re
from functools import cache
from pathlib import Path

_IMPORT = re.compile(r'^import \{([^}]*)\} from "(\.[^"]+)";$', re.MULTILINE)
_EXPORT = re.compile(r"^export ((?:async )?function\*?|class|const) (\w+)", re.MULTILINE)
_UNREAD = re.compile(r"^(?:import|export)\b(?! default ).*", re.MULTILINE)


@cache
def bundle(entry: Path, *plugins: Path) -> str:
    """The module at `entry`, with all that it imports, as the text of one module. The `plugins` run before it."""
    names: dict[Path, str] = {}
    parts: list[str] = []

    def read(path: Path, importers: tuple[Path, ...]) -> tuple[str, list[str]]:
        def link(match: re.Match[str]) -> str:
            module = include((path.parent / match[2]).resolve(), (*importers, path))
            return f"const {{{match[1].replace(' as ', ': ')}}} = {module};"

        text = _IMPORT.sub(link, path.read_text(encoding="utf-8"))
        exported = [name for _, name in _EXPORT.findall(text)]
        text = _EXPORT.sub(r"\1 \2", text)
        if unread := _UNREAD.search(text):
            raise ValueError(f"{path} has a form that cannot be bundled: {unread[0]}")
        return text, exported

    def include(path: Path, importers: tuple[Path, ...]) -> str:
        if path in importers:
            raise ValueError(f"{path} and {importers[-1]} import each other")
        if path not in names:
            text, exported = read(path, importers)
            names[path] = f"module${len(names)}"
            parts.append(
                f"// {path.name}\nconst {names[path]} = (() => {{\n{text}return {{ {', '.join(exported)} }};\n}})();"
            )
        return names[path]

    for plugin in plugins:
        include(plugin.resolve(), ())
    main, _ = read(entry.resolve(), ())
    return "\n".join([*parts, main])


@cache
def plotly_gzip() -> bytes:
    """The plotly.js that the installed plotly ships, so that no page needs a network."""
    from plotly.offline import get_plotlyjs

    return gzip.compress(get_plotlyjs().encode(), compresslevel=6, mtime=0)
