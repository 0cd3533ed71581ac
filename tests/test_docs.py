"""The manual's examples run, and its links lead somewhere."""

import json
import re
from pathlib import Path

import pytest
import torch
from sklearn.datasets import load_digits
from torch.utils.data import DataLoader, TensorDataset

import explorer
from tests.models import ConvNet

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    """Blocks fenced as `python`. Those fenced as `py` need several ranks or the reader's own files."""
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M)


@pytest.fixture(scope="module")
def trained():
    digits = load_digits()
    images, labels = torch.tensor(digits.images[:300, None] / 16).float(), torch.tensor(digits.target[:300])
    torch.manual_seed(0)
    model = ConvNet()
    optimizer = torch.optim.Adam(model.parameters(), 2e-2)
    for _ in range(30):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
    return model.state_dict(), TensorDataset(images, labels)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run(page, trained, shell, tmp_path):
    weights, data = trained
    model = ConvNet()
    model.load_state_dict(weights)
    (tmp_path / "runs").mkdir()
    torch.save({"state_dict": weights}, tmp_path / "runs" / "epoch=3.ckpt")
    session = explorer.Session(model, data)
    shell.push({"explorer": explorer, "torch": torch, "model": model, "data": data, "session": session})
    shell.push({"val_loader": DataLoader(data, 64)})
    for example in examples(page):
        shell.run_cell(example, store_history=True).raise_error()
    session.close()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_files_that_the_architecture_page_names_exist():
    named = re.findall(r"`([\w/]+(?:\.py|\.js|/))`", (ROOT / "docs" / "architecture.md").read_text())
    places = (ROOT, ROOT / "explorer", ROOT / "explorer" / "view")
    assert len(named) > 30
    assert [name for name in named if not any((place / name).exists() for place in places)] == []


def test_notebooks_are_committed_without_outputs():
    cells = [cell for path in ROOT.glob("notebooks/*.ipynb") for cell in json.loads(path.read_text())["cells"]]
    assert cells
    assert not any(cell.get("outputs") for cell in cells)
