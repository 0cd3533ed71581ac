"""Hostile files run no code, and cost time and memory in proportion to their size."""

import json
import os
import pickle
import random
import sys
import tracemalloc
import zipfile

import pytest
import torch
from safetensors.torch import save_model

from explorer import Checkpoint, ExplorerError, read_checkpoint
from explorer.checkpoints import find_series
from explorer.checkpoints.inspection import describe
from explorer.checkpoints.tensors import LazyTensor, tile
from tests.checkpoints.fuzzing import assert_loads_or_refuses, mutate, mutate_pickle_in_zip, rezip
from tests.checkpoints.imitations import save_deepspeed, save_fairscale
from tests.checkpoints.models import assert_loads, assert_refused, assert_same, save, trained, weights


class Call:
    def __init__(self, function, *arguments):
        self.reduced = function, arguments

    def __reduce__(self):
        return self.reduced


@pytest.mark.parametrize("zipped", [True, False])
def test_code_beside_the_weights_does_not_run(tmp_path, zipped):
    mark = str(tmp_path / "ran")
    traps = [
        Call(os.mkdir, mark),
        Call(exec, f"import os; os.mkdir({mark!r})"),
        Call(torch._tensor._rebuild_from_type_v2, os.mkdir, torch.Tensor, (mark,), {}),
        Call(pickle.loads, pickle.dumps(Call(os.mkdir, mark))),
    ]
    path = save(tmp_path / "a.pt", {"model": weights(), "traps": traps}, _use_new_zipfile_serialization=zipped)
    assert_loads(path)
    assert_same(read_checkpoint(path), weights())
    describe(Checkpoint(path))
    find_series(tmp_path)
    assert not os.path.lexists(mark)


def test_a_class_from_a_library_that_is_not_installed_is_not_imported(tmp_path):
    path = save(tmp_path / "a.pt", {"model": weights(), "config": Call(json.loads)})
    path.write_bytes(rezip(path.read_bytes(), lambda pickled: pickled.replace(b"cjson\n", b"cthis\n")))
    assert_loads(path)
    assert "this" not in sys.modules


@pytest.mark.parametrize("envelope", [lambda model: model, lambda model: {"model": model, "epoch": 3}])
def test_a_whole_pickled_module_needs_permission(tmp_path, envelope):
    path = save(tmp_path / "a.pt", envelope(trained()))
    assert_refused(path, "allow_pickle=True")
    with pytest.raises(ExplorerError, match="allow_pickle=True"):
        read_checkpoint(path)
    assert_loads(tmp_path, allow_pickle=True)
    assert_same(read_checkpoint(path, allow_pickle=True), weights())


def test_a_pickled_module_and_its_pickled_ema_need_a_key(tmp_path):
    path = save(tmp_path / "a.pt", {"model": trained(), "ema": trained(2)})
    assert_refused(path, "'model', 'ema'", allow_pickle=True)
    assert_loads(path, weights(2), key="ema", allow_pickle=True)


def test_a_plain_pickle_needs_permission(tmp_path):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(weights()))
    assert_refused(tmp_path / "a.pkl", "allow_pickle=True")
    assert_loads(tmp_path / "a.pkl", allow_pickle=True)


def test_a_pickled_module_whose_class_is_gone_says_so(tmp_path):
    path = save(tmp_path / "a.pt", trained())
    path.write_bytes(rezip(path.read_bytes(), lambda pickled: pickled.replace(b"\nBlock\n", b"\nGone\n")))
    assert_refused(path, "Gone", "importable", allow_pickle=True)


def test_a_sparse_tensor_needs_permission_only_if_it_is_wanted(tmp_path):
    assert_loads(save(tmp_path / "a.pt", {"model": weights(), "graph": torch.eye(3).to_sparse()}))
    path = save(tmp_path / "b.pt", weights() | {"out.weight": weights()["out.weight"].to_sparse()})
    assert_refused(path, "out.weight", "allow_pickle=True")
    assert_loads(path, allow_pickle=True)


def test_cycles_and_repeats_beside_the_weights_are_harmless(tmp_path):
    content, laughs = {"model": weights()}, [0]
    for _ in range(20):
        laughs = [laughs] * 10
    content |= {"itself": content, "laughs": laughs}
    assert_loads(save(tmp_path / "a.pt", content))


def test_a_tensor_under_a_billion_names_is_refused(tmp_path):
    laughs = [torch.ones(1)]
    for _ in range(9):
        laughs = [laughs] * 10
    assert_refused(save(tmp_path / "a.pt", laughs), "over and over")


BOMBS = {
    "memo index": b"\x80\x02Nr\xff\xff\xff\x7f.",
    "long bytes": b"\x80\x04\x8e" + (2**40).to_bytes(8, "little") + b".",
    "long frame": b"\x80\x04\x95" + (2**40).to_bytes(8, "little") + b"N.",
    "bytearray call": b"\x80\x02cbuiltins\nbytearray\n\x8a\x06" + (2**40).to_bytes(6, "little") + b"\x85R.",
    "endless iterator": b"\x80\x02cbuiltins\nset\ncitertools\ncount\n)R\x85R.",
    "doubling key": b"\x80\x02})" + b"2\x86" * 200 + b"Ns.",
    "doubling set member": b"\x80\x04\x8f()" + b"2\x86" * 200 + b"\x90.",
    "deep key": b"\x80\x02})" + b"\x85" * 20_000 + b"Ns.",
}


@pytest.mark.parametrize("bomb", BOMBS)
@pytest.mark.parametrize("name", ["a.pt", ".metadata"])
def test_pickles_that_allocate_or_loop_are_refused(tmp_path, bomb, name):
    path, empty = tmp_path / name, save(tmp_path / "a.pt", {}).read_bytes()
    path.write_bytes(rezip(empty, lambda pickled: BOMBS[bomb]) if name == "a.pt" else BOMBS[bomb])
    tracemalloc.start()
    try:
        assert_refused(path, name)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def test_claims_of_more_data_than_there_is_are_refused(tmp_path):
    expanded = save(tmp_path / "expanded.pt", {"fc.weight": torch.ones(1).expand(10**6, 10**6)})
    storage = torch.ones(1)._typed_storage()
    longer = Call(torch._utils._rebuild_tensor_v2, storage, 0, (10**12,), (1,), False, {})
    header = json.dumps({"fc.weight": {"dtype": "U8", "shape": [10**12], "data_offsets": [0, 10**12]}}).encode()
    (tmp_path / "a.safetensors").write_bytes(len(header).to_bytes(8, "little") + header)
    packed = save(tmp_path / "packed.pt", {"text": " " * 10**7})
    packed.write_bytes(rezip(packed.read_bytes(), compression=zipfile.ZIP_DEFLATED))
    named = save(tmp_path / "named.pt", {"a." * 400 + "weight": torch.ones(1)})
    for path in (
        expanded,
        named,
        save(tmp_path / "longer.pt", {"fc.weight": longer}),
        tmp_path / "a.safetensors",
        packed,
    ):
        with pytest.raises(ExplorerError, match=rf"{path.name} is damaged.*(claims|truncated)"):
            read_checkpoint(path)


def test_tiling_accepts_exactly_the_blocks_that_cover_each_element_once():
    generator, accepted = random.Random(0), 0
    for _ in range(1500):
        counts, pieces = torch.zeros(2, 3), []
        while counts.sum() < 6:
            (top, bottom), (left, right) = (sorted(generator.sample(range(size + 1), 2)) for size in (2, 3))
            counts[top:bottom, left:right] += 1
            pieces.append(((top, left), LazyTensor((bottom - top, right - left), torch.float32)))
        if (counts == 1).all():
            accepted += len(tile("w", (2, 3), torch.float32, pieces).pieces) > 1
        else:
            with pytest.raises(ExplorerError, match="overlap"):
                tile("w", (2, 3), torch.float32, pieces)
    assert accepted > 20


def safetensors_file(folder):
    save_model(trained(), folder / "a.safetensors")
    return folder / "a.safetensors"


@pytest.mark.parametrize(
    ("write", "mutation", "checksummed"),
    [
        (lambda folder: save(folder / "a.pt", {"model": weights()}), mutate, True),
        (lambda folder: save(folder / "a.pt", {"model": weights()}), mutate_pickle_in_zip, False),
        (lambda folder: save(folder / "a.pt", weights(), _use_new_zipfile_serialization=False), mutate, False),
        (safetensors_file, mutate, False),
        (lambda folder: save_fairscale(folder, 2)[0], mutate_pickle_in_zip, False),
        (lambda folder: min(save_deepspeed(folder, 3, 2).glob("*model_states.pt")), mutate_pickle_in_zip, False),
        (lambda folder: min(save_deepspeed(folder, 3, 2).glob("*optim_states.pt")), mutate_pickle_in_zip, False),
    ],
)
def test_fuzzed_files_load_or_are_refused(tmp_path, write, mutation, checksummed, rounds):
    path = write(tmp_path)
    original, generator = path.read_bytes(), random.Random(0)
    for _ in range(rounds):
        path.write_bytes(mutation(original, generator))
        assert_loads_or_refuses(path, weights() if checksummed else None)
