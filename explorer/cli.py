"""The `explorer` command. Each subcommand imports what it needs, so that `--help` is instant."""

import argparse
import atexit
import gc
import importlib
import os
import runpy
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from explorer import __version__
from explorer.base.errors import ExplorerError
from explorer.base.wording import printable

_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a subcommand, and return the exit status."""
    options = _parser().parse_args(arguments)
    atexit.register(gc.freeze)  # Python's last collections would spend a second on torch's modules.
    try:
        options.run(options)
        sys.stdout.flush()
    except ExplorerError as error:
        # A message may quote names from a file, which must not be able to drive the terminal.
        text = printable(str(error))
        print(f"explorer: {text}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:  # As under `| head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="explorer", description="See what each layer of a model makes of its data.")
    parser.add_argument("--version", action="version", version=f"explorer {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, run: Any, summary: str) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        subparser.set_defaults(run=run)
        return subparser

    demo = command("demo", _demo, "train a small network under FSDP, load its shards and export the view")
    demo.add_argument(
        "--data", default="digits", help="digits (the default), mnist, fashion-mnist, or a folder of IDX files"
    )
    demo.add_argument("--out", type=Path, default=Path("explorer-demo"), metavar="FOLDER", help="default: %(default)s")
    demo.add_argument("--epochs", type=_positive, metavar="N", help="default: to suit the data")

    inspect = command("inspect", _inspect, "print a checkpoint's layout and tensors without loading the weights")
    merge = command("merge", _merge, "gather a checkpoint's weights into one .safetensors or .pt file")
    for subparser in (inspect, merge):
        subparser.add_argument("path", metavar="CHECKPOINT", help="a file, a folder, one rank's file or a quoted glob")
        subparser.add_argument("--key", help="the part of the checkpoint to use, such as ema")
        subparser.add_argument("--allow-pickle", action="store_true", help="run the file's code if reading it needs to")
    merge.add_argument("out", type=Path, metavar="OUT", help="the .safetensors or .pt file to write")
    merge.add_argument(
        "--model",
        metavar="MODULE:FACTORY",
        help="a class or function that builds the model, in a module or a .py file; flat layouts need it",
    )
    merge.add_argument(
        "--rename", type=_renaming, action="append", metavar="OLD=NEW", help="replace a prefix; may be repeated"
    )
    merge.add_argument("--overwrite", "--force", "-f", action="store_true", help="replace OUT if it exists")

    export = command("export", _export, "write a saved session as one HTML file")
    export.add_argument("folder", type=Path, metavar="FOLDER", help="a folder from session.save or explorer.capture")
    export.add_argument("--edits", type=Path, metavar="FILE.csv", help="default: the edits that were saved")

    compare = command("compare", _compare, "write two saved sessions side by side as one HTML file")
    compare.add_argument("first", type=Path, metavar="A", help="a folder from session.save or explorer.capture")
    compare.add_argument("second", type=Path, metavar="B", help="another, over the same items")
    compare.add_argument("--names", nargs=2, default=("before", "after"), metavar="NAME", help="default: before after")
    compare.add_argument("--no-check", action="store_true", help="take it on trust that the items are the same")
    for subparser in (export, compare):
        subparser.add_argument("out", type=Path, metavar="OUT.html")
        subparser.add_argument("--layers", nargs="+", metavar="LAYER", help="default: the main layers")
        subparser.add_argument("--methods", nargs="+", metavar="METHOD", help="any of pca, umap and tsne")
    return parser


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above zero")
    return int(text)


def _renaming(text: str) -> tuple[str, str]:
    old, equals, new = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not OLD=NEW, such as heads.0.=head.")
    return old, new


def _demo(options: argparse.Namespace) -> None:
    from explorer import demo

    demo.run(options.data, options.out, options.epochs)


def _inspect(options: argparse.Namespace) -> None:
    from explorer.checkpoints import Checkpoint
    from explorer.checkpoints.inspection import describe

    print(describe(Checkpoint(options.path, key=options.key, allow_pickle=options.allow_pickle)))


def _merge(options: argparse.Namespace) -> None:
    from explorer.base.progress import shown
    from explorer.checkpoints import Checkpoint
    from explorer.checkpoints.merging import merge

    rename = dict(options.rename) if options.rename else None
    checkpoint = Checkpoint(options.path, key=options.key, rename=rename, allow_pickle=options.allow_pickle)
    model = _build_model(options.model) if options.model else None
    with shown("merging", at_once=True) as progress:
        summary = merge(checkpoint, options.out, model=model, overwrite=options.overwrite, progress=progress)
    print(summary)


def _build_model(spec: str) -> Any:
    import torch

    source, _, name = spec.rpartition(":")
    if not source or not name:
        raise ExplorerError(f"--model takes MODULE:FACTORY, such as my_project.models:build, not {spec!r}.")
    is_file = source.endswith(".py")
    sys.path.insert(0, str(Path(source).resolve().parent if is_file else Path.cwd()))
    try:
        first, *rest = name.split(".")
        factory = runpy.run_path(source)[first] if is_file else getattr(importlib.import_module(source), first)
        for attribute in rest:
            factory = getattr(factory, attribute)
        try:
            with torch.device("meta"):  # Only names and shapes are needed, and the model may not fit in memory.
                model = factory()
        except Exception:  # Some constructors compute with their tensors' values.
            model = factory()
    except Exception as error:
        raise ExplorerError(
            f"--model {spec} failed with {error!r}. It must name a class or function that takes no arguments."
        ) from error
    if not isinstance(model, torch.nn.Module):
        raise ExplorerError(f"--model {spec} returned a {type(model).__name__}. It must return a torch.nn.Module.")
    return model


def _export(options: argparse.Namespace) -> None:
    from explorer import Session

    if options.edits is not None and not options.edits.exists():
        raise ExplorerError(f"there is no file {options.edits}. Check the path, or leave --edits out.")
    with Session.open(options.folder, edits=options.edits) as session:
        written = session.export_html(options.out, layers=options.layers, methods=options.methods)
    print(f"Wrote {written}")


def _compare(options: argparse.Namespace) -> None:
    from explorer import Session

    with Session.open(options.first) as first, Session.open(options.second) as second:
        comparison = first.compare(second, names=options.names, check=not options.no_check)
        written = comparison.export_html(options.out, layers=options.layers, methods=options.methods)
        print(f"{printable(comparison._study.summary())}\nWrote {written}")
