"""Run one of the repository's notebooks from top to bottom in a real kernel."""

import shutil
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"


def check_notebook(name, folder, first_cell=""):
    """It must run in `folder` without a warning, and show a view."""
    for script in (*NOTEBOOKS.glob("*.py"), *NOTEBOOKS.glob("*.ipynb")):
        shutil.copy(script, folder)
    notebook = nbformat.read(NOTEBOOKS / name, as_version=4)
    notebook.cells.insert(0, nbformat.v4.new_code_cell(first_cell))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IPYTHONDIR", str(folder / "ipython"))
        NotebookClient(notebook, timeout=600, kernel_name="python3", resources={"metadata": {"path": folder}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    warnings = [output["text"] for output in outputs if "Warning" in output.get("text", "")]
    assert warnings == [], warnings
    assert any(output.get("data", {}).get("text/plain", "").startswith("View(") for output in outputs), "no view"
