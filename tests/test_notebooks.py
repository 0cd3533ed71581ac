"""Each notebook runs from top to bottom in a real kernel."""

import pytest

from tests.kernels import NOTEBOOKS, check_notebook

# tests/view drives the first two in JupyterLab, and tests/demo runs the answers on the run that it has trained.
ELSEWHERE = {"quickstart.ipynb", "lora_text.ipynb", "answers.ipynb"}


@pytest.mark.parametrize("name", sorted({path.name for path in NOTEBOOKS.glob("*.ipynb")} - ELSEWHERE))
def test_it_runs_without_warnings_and_shows_the_view(name, tmp_path):
    check_notebook(name, tmp_path)
