"""Each notebook runs from top to bottom in a real kernel. tests/view drives the quickstart in JupyterLab instead."""

import shutil
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"


@pytest.mark.parametrize("name", sorted({path.name for path in NOTEBOOKS.glob("*.ipynb")} - {"quickstart.ipynb"}))
def test_it_runs_without_warnings_and_shows_the_view(name, tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    for script in NOTEBOOKS.glob("*.py"):
        shutil.copy(script, tmp_path)
    notebook = nbformat.read(NOTEBOOKS / name, as_version=4)
    NotebookClient(notebook, timeout=600, kernel_name="python3", resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert [output["text"] for output in outputs if "Warning" in output.get("text", "")] == []
    assert any(output.get("data", {}).get("text/plain", "").startswith("View(") for output in outputs)
