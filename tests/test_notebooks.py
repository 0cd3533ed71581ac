"""Each notebook runs from top to bottom in a real kernel."""

import pytest

from tests.kernels import NOTEBOOKS, check_notebook

# tests/view drives the first two in JupyterLab, and tests/demo runs the answers on the run that it has trained.
ELSEWHERE = {"quickstart.ipynb", "lora_text.ipynb", "answers.ipynb"}
LONG = {"lightning_fsdp.ipynb", "tokens.ipynb", "compare.ipynb"}
NAMES = sorted({path.name for path in NOTEBOOKS.glob("*.ipynb")} - ELSEWHERE)


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.long] * (name in LONG)) for name in NAMES])
def test_it_runs_without_warnings_and_shows_the_view(name, tmp_path):
    check_notebook(name, tmp_path)
