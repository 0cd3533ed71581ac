"""DeepSpeed ZeRO. Stages 1 and 2 save the module whole. Stage 3 keeps parameters only in the optimizer's files."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from explorer.base.errors import CheckpointError
from explorer.checkpoints.contents import Contents
from explorer.checkpoints.filenames import by_rank
from explorer.checkpoints.files import File, Reader, Window, damaged, parsing
from explorer.checkpoints.formats.envelope import Key
from explorer.checkpoints.formats.rebuild import rebuild
from explorer.checkpoints.formats.torch_file import read_torch_file
from explorer.checkpoints.layouts import agreement
from explorer.checkpoints.layouts.single import ParsedFile, contents_of, parse
from explorer.checkpoints.tensors import LazyTensor, Shape, concatenate, natural, naturals, unflatten


def is_model_states(root: Any) -> bool:
    return isinstance(root, dict) and "module" in root and "buffer_names" in root and "dp_world_size" in root


def is_optimizer_states(root: Any) -> bool:
    state = root.get("optimizer_state_dict") if isinstance(root, dict) else None
    return isinstance(state, dict) and "partition_count" in state


def read(paths: Sequence[Path]) -> Contents:
    # Stages 1 and 2 need nothing from the optimizer's files, so those are not opened on a guess.
    files = {path: parse(path) for path in paths if "optim_states" not in path.name}
    models = [path for path, file in files.items() if is_model_states(file.root)]
    if not models:
        raise CheckpointError(
            f"{paths[0].parent} has DeepSpeed's optimizer files, but its *_model_states.pt is missing. Copy it there."
        )
    first = files[models[0]]
    with parsing(first.path):
        if natural(first.root.get("mp_world_size") or 1) > 1 or first.root["module"] is None:
            raise CheckpointError(
                f"{first.path} is part of a tensor-parallel or pipeline-parallel run, and does not say how the parts "
                "join. Convert it with the tools of the framework that trained it."
            )
        groups = first.root.get("param_shapes") or []
        shapes = _shapes(groups if isinstance(groups, list) else [groups])
        frozen = _shapes([first.root.get("frozen_param_shapes") or {}])
        saved, world = first.envelope.tensors, natural(first.root["dp_world_size"])
        on_meta = [name for name, shape in (shapes | frozen).items() if math.prod(shape) and ("module", name) in saved]
        if not any(saved["module", name].numel == 0 for name in on_meta):
            agreement.check_same_save([files[path] for path in models])
            return replace(contents_of(first, "DeepSpeed ZeRO 1 or 2"), ranks=world)
        ranks = [files[path] for path in _all_ranks(models, world, "model_states", paths)]
        optimizers = _all_ranks([path for path in paths if path not in models], world, "optim_states", paths)
        return _stage_three(ranks, optimizers, shapes, frozen)


def _shapes(groups: list[dict[str, Any]]) -> dict[str, Shape]:
    unique = {id(group): group for group in groups}.values()
    return {name: naturals(shape) for group in unique for name, shape in group.items() if isinstance(name, str)}


def _all_ranks(paths: Sequence[Path], world: int, kind: str, found: Sequence[Path]) -> list[Path]:
    ranks = by_rank(paths) if paths else {}
    missing = next((rank for rank in range(world) if rank not in ranks), None)
    if missing is not None and (found[0].parent / "zero").is_dir():
        raise CheckpointError(
            f"{found[0].parent} is one of DeepSpeed's universal checkpoints, which cannot be read. "
            "Give the folder that it was converted from."
        )
    if missing is not None:
        raise CheckpointError(
            f"{found[0].parent} was saved by {world} ranks under ZeRO 3, but rank {missing}'s file "
            f"(zero_pp_rank_{missing}_mp_rank_00_{kind}.pt) is missing. Copy it from the node that ran that rank."
        )
    if len(ranks) > world:
        raise agreement.different_saves(ranks[0], ranks[max(ranks)], f"the first was saved by only {world} ranks")
    return list(ranks.values())


def _stage_three(
    models: list[ParsedFile], optimizers: list[Path], shapes: dict[str, Shape], frozen: dict[str, Shape]
) -> Contents:
    agreement.check_same_save(models)
    world = len(models)
    partitions = [_partition(path, world) for path in optimizers]
    shares = {name: -(-math.prod(shape) // world) for name, shape in shapes.items()}
    for path, partition in zip(optimizers, partitions, strict=True):
        if partition.numel != sum(shares.values()):
            evidence = f"one describes {sum(shares.values()):,} values a rank, the other holds {partition.numel:,}"
            raise agreement.different_saves(models[0].path, path, evidence)

    tensors: dict[Key, LazyTensor] = {}
    start = 0
    for name, shape in shapes.items():
        tensors["module", name] = _join([partition.run(start, shares[name]) for partition in partitions], shape)
        start += shares[name]
    if frozen:
        fragments = [_fragments(file.path) for file in models]
        tensors |= {("module", name): _join([own[name] for own in fragments], shape) for name, shape in frozen.items()}
    for dropped, kept in (models[0].root.get("shared_params") or {}).items():
        if isinstance(dropped, str) and isinstance(kept, str) and ("module", kept) in tensors:
            tensors["module", dropped] = tensors["module", kept]

    copies, notes = agreement.whole_copies(models, set())
    # What is still empty is a placeholder for a parameter that was not saved: a frozen one, or an unlisted tie.
    buffers = {name for name in models[0].root["buffer_names"] if isinstance(name, str)}
    whole = {key: value for key, value in (copies | tensors).items() if value.shape != (0,) or key[-1] in buffers}
    files = (*(file.path for file in models), *optimizers)
    return replace(contents_of(models[0], "DeepSpeed ZeRO 3"), files=files, tensors=whole, ranks=world, notes=notes)


def _join(parts: list[LazyTensor], shape: Shape) -> LazyTensor:
    vectors = [part.run(0, part.numel) for part in parts]
    return unflatten(concatenate(vectors, parts[0].dtype), 0, shape)


def _partition(path: Path, world: int) -> LazyTensor:
    """A rank's share of the full-precision parameters. The moments beside it are not read."""
    with Reader() as reader, parsing(path):
        source = read_torch_file(Window(reader, File.at(path)))
        state = source.root["optimizer_state_dict"]
        count = state["partition_count"]
        if natural(count[0] if isinstance(count, list) else count) != world:
            raise CheckpointError(f"{path} is from a run that did not have {world} ranks. Use the files of one save.")
        groups = [rebuild(group, source) for group in state["fp32_flat_groups"]]
        vectors = [group.run(0, group.numel) for group in groups if group is not None]
        if not vectors:
            raise damaged(path, "it holds no parameters")
        return concatenate(vectors, vectors[0].dtype)


def _fragments(path: Path) -> dict[str, LazyTensor]:
    with Reader() as reader, parsing(path):
        source = read_torch_file(Window(reader, File.at(path)))
        fragments = {name: rebuild(node, source) for name, node in source.root["frozen_param_fragments"].items()}
        return {name: fragment for name, fragment in fragments.items() if fragment is not None}
