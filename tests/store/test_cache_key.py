"""What the cache notices, what it overlooks on purpose, and what looking costs."""

import gc
import importlib
import os
import sqlite3
import sys
import tracemalloc
import types

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils.data import Dataset, Subset
from torchvision import datasets, transforms

from explorer import ExplorerError, Monitor, Session
from explorer.base.hashing import array_digest, digest
from tests.models import Lazy, assert_rows, mlp, vectors

X, Y = vectors(500)
RARE = X.clone()
RARE[317] = 50
"""Item 317 is in no sample, so only the key can tell of a change that touches it alone."""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EXPLORER_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def is_cached(capsys):
    def look(*arguments, **options):
        capsys.readouterr()
        Session(*arguments, **options)
        return "Using cached rows" in capsys.readouterr().out

    return look


def test_a_cached_session_says_so_in_one_line(capsys):
    Session(mlp(), X)
    assert capsys.readouterr().out == ""
    session = Session(mlp(), X)
    (line,) = capsys.readouterr().out.splitlines()
    assert "cached" in line
    assert "session.refresh()" in line
    session.refresh()
    assert capsys.readouterr().out == ""


def clip_if_large(module, inputs, output):
    if output.max() > 10:
        return output.clamp(max=10)
    return None


def clip_behind_autograd(module, inputs, output):
    output.data.clamp_(max=10)


HOOKS = {
    "returns": lambda model: model[1].register_forward_hook(lambda m, x, y: y.clamp(max=10)),
    "in place": lambda model: model[1].register_forward_hook(lambda m, x, y: y.clamp_(max=10)),
    "sometimes": lambda model: model[1].register_forward_hook(clip_if_large),
    "through data": lambda model: model[1].register_forward_hook(clip_behind_autograd),
    "before": lambda model: model[2].register_forward_pre_hook(lambda m, x: x[0].clamp(max=10)),
    "global": lambda model: nn.modules.module.register_module_forward_hook(clip_if_large),
}


@pytest.mark.parametrize("hook", HOOKS)
def test_a_hook_that_changes_one_rare_item_gets_new_rows(hook):
    model, before = mlp(), mlp()(RARE)
    earlier = Session(model, RARE, layers=["2"])
    with HOOKS[hook](model):
        assert not torch.allclose(model(RARE), before)
        assert_rows(Session(model, RARE).activations("2"), model(RARE))
        with pytest.raises(ExplorerError, match=r"hooks.*refresh"):
            earlier.activations("2:input")
    assert_rows(Session(model, RARE).activations("2"), before)
    assert_rows(earlier.activations("2:input"), model[:2](RARE))


def test_hooks_that_only_look_keep_the_cache(is_cached):
    model, seen = mlp(), {}
    session = Session(model, X)
    model[1].register_forward_hook(lambda module, inputs, output: seen.update(last=output.detach()))
    with Monitor(model):
        assert is_cached(model, X)
    assert_rows(session.activations("2:input"), model[:2](X))


@pytest.mark.parametrize(
    "call",
    [
        "helpers.clip(x)",
        "helpers.Clipper().apply(x)",
        "helpers.Clipper.clip(x)",
        "x.clamp(max=helpers.TOP)",
        "local(x)",
    ],
)
@pytest.mark.parametrize("user", ["model", "data"])
def test_an_edit_in_the_users_own_module_gets_new_rows(call, user, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.delitem(sys.modules, "helpers", raising=False)
    for top in (10, 20):
        (tmp_path / "helpers.py").write_text(
            f"TOP = {top}\ndef clip(x): return x.clamp(max={top})\n"
            f"class Clipper:\n  def apply(self, x): return x.clamp(max={top})\n"
            f"  @staticmethod\n  def clip(x): return x.clamp(max={top})\n"
        )
        importlib.invalidate_caches()
        scope = {"helpers": importlib.reload(importlib.import_module("helpers"))}
        exec(f"def local(x):\n  from helpers import clip\n  return clip(x)\ndef change(x): return {call}", scope)
        change = scope["change"]
        if user == "model":
            session = Session(mlp(), RARE, forward=lambda model, x, change=change: model(change(x)))
        else:
            session = Session(mlp(), Lazy(500, lambda at, change=change: change(RARE[at])))
        assert_rows(session.activations("2"), mlp()(RARE.clamp(max=top)))


DATA_SET = """
import collections, functools
import numpy as np
from PIL import Image

{definitions}

class Data:
    def __len__(self): return len(ITEMS)
    {decorator}
    def __getitem__(self, at): return ITEMS[at].clamp(max={limit})
"""


@pytest.fixture
def assert_edit_is_noticed(tmp_path, monkeypatch):
    """Import a data set from a file in which TOP stands for 10, and then from one in which it stands for 20."""

    def check(definitions="", limit="TOP", decorator="", file="project/items.py"):
        path = tmp_path / file
        path.parent.mkdir()
        source = DATA_SET.format(definitions=definitions, decorator=decorator, limit=limit)
        for top in (10, 20):
            module = types.ModuleType(path.stem)
            module.__file__, module.ITEMS = str(path), RARE
            monkeypatch.setitem(sys.modules, path.stem, module)
            exec(compile(source.replace("TOP", str(top)), path, "exec"), vars(module))
            assert_rows(Session(mlp(), module.Data()).activations("2"), mlp()(RARE.clamp(max=top)))

    return check


@pytest.mark.parametrize("file", ["project/logging_utils.py", "project/threading_data.py", "my-packages/items.py"])
def test_the_users_code_is_not_taken_for_a_librarys_by_its_name(file, assert_edit_is_noticed):
    assert_edit_is_noticed(file=file)


def test_an_edit_in_a_cached_special_method_gets_new_rows(assert_edit_is_noticed):
    assert_edit_is_noticed(decorator="@functools.cache")


@pytest.mark.parametrize(
    ("definitions", "limit"),
    [
        ("class Top:\n  @staticmethod\n  def __call__(): return TOP\ntop = Top()", "top()"),
        ("class Top:\n  def __class_getitem__(cls, key): return TOP", "Top[0]"),
        (
            "class Top(collections.UserDict):\n  @staticmethod\n  def keys(): return [TOP]",
            "max(dict(Top({10: 0, 20: 0})))",
        ),
        ("class Top:\n  def __init__(self): self.value = TOP", "Top().value"),
        ("class Base:\n  def __init__(self): self.value = TOP\nclass Top(Base): pass\nmake = Top", "make().value"),
        ("class Top:\n  def __new__(cls): return TOP", "Top()"),
        ("class Tops:\n  def high(self): return TOP\ntops, which = Tops(), 'high'", "getattr(tops, which)()"),
    ],
    ids=["static", "of the class", "override", "constructor", "inherited constructor", "new", "by a setting"],
)
def test_an_edit_in_a_method_that_no_code_names_gets_new_rows(definitions, limit, assert_edit_is_noticed):
    assert_edit_is_noticed(definitions, limit)


@pytest.mark.parametrize(
    ("definitions", "limit"),
    [
        ("tops = collections.defaultdict(lambda: TOP)", "tops[at]"),
        ("def top(): return top.value\ntop.value = TOP", "top()"),
        ("tops = np.ma.masked_greater([10, 20], TOP)", "int(tops.max())"),
        ("top = Image.new('P', (1, 1))\ntop.putpalette([TOP] * 3)", "top.convert('L').getpixel((0, 0))"),
    ],
    ids=["default of a dict", "attribute of a function", "mask of an array", "palette of a picture"],
)
def test_a_change_beside_an_objects_values_gets_new_rows(definitions, limit, assert_edit_is_noticed):
    assert_edit_is_noticed(definitions, limit)


def test_a_method_that_is_patched_onto_a_librarys_class_gets_new_rows(monkeypatch):
    for top in (10, 20):
        monkeypatch.setattr(nn.ReLU, "forward", lambda self, x, top=top: x.clamp(0, top))
        assert_rows(Session(mlp(), RARE).activations("2"), mlp()(RARE))


def test_a_setting_that_changes_under_a_session_is_not_mixed_with_the_old():
    model = nn.Sequential(nn.Hardtanh(-10, 10), mlp())
    session = Session(model, RARE, layers=["1.2"])
    model[0].max_val = 20
    with pytest.raises(ExplorerError, match=r"at model\.0\.max_val.*refresh"):
        session.activations("0")


def test_state_that_running_changes_is_no_change_of_model(is_cached):
    class Remembering(nn.Linear):
        calls, longest = 0, 0

        def forward(self, x):
            self.calls, self.last, self.longest = self.calls + 1, x, max(self.longest, len(x))
            return super().forward(x)

    model = nn.Sequential(Remembering(6, 3))
    session = Session(model, X, layers=["(output)"])
    assert_rows(session.activations("0:input"), X)
    Session(model, X)
    assert is_cached(model, X)


def test_a_refused_checkpoint_leaves_nothing_in_the_cache(tmp_path):
    for epoch in (1, 2):
        torch.save(mlp(seed=epoch).state_dict(), tmp_path / f"epoch={epoch}.pt")
    x = X.clone()
    session = Session(mlp(), x, checkpoint=str(tmp_path / "epoch=*.pt"))
    x[317] = 50
    with pytest.raises(ExplorerError, match="not what the first pass saw"):
        session.at("epoch=1")
    assert_rows(Session(mlp(), X, checkpoint=tmp_path / "epoch=1.pt").activations("2"), mlp(seed=1)(X))


def test_a_pooling_function_is_not_taken_for_a_freed_one():
    session, model = Session(mlp(), X, layers=["0"]), mlp()
    for scale in range(1, 6):
        pool = (lambda factor: lambda x: x * factor)(scale)  # noqa: PLC3002, RUF100
        assert session._source.captured(pool) == []
        assert_rows(session.activations("0", pool=pool), model[0](X) * scale)
        del pool
        gc.collect(0)


def test_a_variable_that_is_named_like_an_attribute_keeps_the_cache(is_cached):
    scope = {"nn": nn, "Dataset": Dataset, "X": X, "__name__": "notebook"}
    exec(
        "class Net(nn.Linear):\n  def forward(self, x): return super().forward(x) * self.scale\n  scale = 2\n"
        "class Data(Dataset):\n  labels = X[:, 0] > 0\n  def __len__(self): return 500\n"
        "  def __getitem__(self, at): return X[at], self.labels[at]",
        scope,
    )
    model = scope["Net"](6, 2)
    Session(model, scope["Data"]())
    scope |= {"labels": [1], "scale": 5}
    assert is_cached(model, scope["Data"]())


def test_a_last_bit_that_differs_keeps_the_cache(is_cached, monkeypatch):
    def forward(model, x):
        return model(x * (1 + float(os.environ["ROUNDING"])))

    for rounding, cached in (("0", False), ("2e-7", True), ("1e-2", False)):
        monkeypatch.setenv("ROUNDING", rounding)
        assert is_cached(mlp(), X, forward=forward) == cached


def test_data_that_cannot_be_hashed_is_read_again(capsys):
    base = sqlite3.connect(":memory:")
    base.execute("create table labels (label)").executemany("insert into labels values (?)", [(0,)] * 500)
    data = Lazy(
        500, lambda at: (X[at], base.execute("select label from labels where rowid = ?", (at + 1,)).fetchone()[0])
    )
    Session(mlp(), data), Session(mlp(), data)
    assert "every item" in capsys.readouterr().out
    base.execute("update labels set label = 2 where rowid = 318")
    assert Session(mlp(), data).samples["label"][317] == 2
    base.close()


def test_a_model_that_cannot_be_hashed_is_captured_anew_and_says_why(capsys):
    base = sqlite3.connect(":memory:")
    base.execute("create table settings as select 10 as top")

    def forward(model, x):
        return model(x.clamp(max=base.execute("select top from settings").fetchone()[0]))

    Session(mlp(), RARE, forward=forward)
    assert "cannot tell if the Connection in forward.base changes" in capsys.readouterr().out
    base.execute("update settings set top = 20")
    assert_rows(Session(mlp(), RARE, forward=forward).activations("2"), mlp()(RARE.clamp(max=20)))
    base.close()


def test_a_file_whose_name_the_data_set_works_out_is_noticed(tmp_path):
    (root := tmp_path / "items").mkdir()
    for at, row in enumerate(X[:100]):
        np.save(root / f"{at}.npy", row)
    data = Lazy(100, lambda at: np.load(root / f"{at}.npy"))
    Session(mlp(), data)
    np.save(root / "1.npy", X[400])
    assert_rows(Session(mlp(), data).activations("2")[1:2], mlp()(X[400:401]))


class Annotation(dict):
    looks = 0

    def items(self):
        Annotation.looks += 1
        return super().items()


def test_under_a_limit_only_the_rows_used_are_looked_at_and_all_of_those_are(tmp_path, monkeypatch, is_cached):
    (folder := tmp_path / "images" / "all").mkdir(parents=True)
    for at in range(300):
        Image.new("L", (2, 2), at % 256).save(folder / f"{at:03}.png")
    data = datasets.ImageFolder(folder.parent, transforms.ToTensor())
    data.annotations = [Annotation(box=at) for at in range(300)]
    asked, stat = set(), os.stat
    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", lambda path, **options: asked.add(str(path)) or stat(path, **options))
        items = Session(nn.Flatten(), data, limit=60).samples["item"].tolist()
    assert len([path for path in asked if path.endswith(".png")]) <= 60
    assert Annotation.looks == 0
    Image.new("L", (2, 2), 255).save(folder / f"{min(set(range(300)) - set(items)):03}.png")
    assert is_cached(nn.Flatten(), data, limit=60)
    Image.new("L", (2, 2), 255).save(folder / f"{items[2]:03}.png")
    assert Session(nn.Flatten(), data, limit=60).activations("(output)")[2, 0] == 1


def test_a_small_subset_does_not_hash_all_that_it_is_drawn_from(capsys):
    huge = torch.zeros(1, 6).expand(10**10, 6)
    for _ in range(2):
        Session(mlp(), Subset(Lazy(10**10, lambda at: huge[at] + at), range(50)))
    assert "every item" in capsys.readouterr().out


def test_hashing_copies_no_whole_array_and_ignores_its_layout():
    array = np.random.default_rng(0).random((8, 1000, 1000), np.float32).transpose(2, 0, 1)
    expected = array_digest(np.ascontiguousarray(array))
    tracemalloc.start()
    found, peak = array_digest(array), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == expected
    assert peak < array.nbytes / 3
    tensor = torch.from_numpy(array)
    assert array_digest(tensor) == array_digest(tensor.contiguous()) != array_digest(tensor.flip(0))


@pytest.mark.filterwarnings("ignore:Sparse")
def test_a_sparse_tensor_is_hashed_by_its_entries():
    one, other = (torch.sparse_coo_tensor([[5], [at]], [1.0], (10**6, 10**6)) for at in (7, 8))  # 4 TB if dense.
    assert array_digest(one) == array_digest(one.clone()) != array_digest(other)


def test_the_names_of_saved_results_stay_as_version_1_made_them():
    assert digest(np.arange(3), "cosine", None, 0.5) == "b77abc5137ea29e75ea6a203e5b16596"
