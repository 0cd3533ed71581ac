"""Colab's kernel does not start if pip replaces its IPython. `make test-colab` installs and runs beside these pins."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement

HERE = Path(__file__).parent


def colab_pins():
    lines = (HERE / "colab-pins.txt").read_text().splitlines()
    return dict(line.split("==") for line in lines if not line.startswith("#"))


def test_the_requirements_admit_colabs_versions():
    pins, project = colab_pins(), tomllib.loads((HERE.parents[1] / "pyproject.toml").read_text())["project"]
    shared = [each for each in map(Requirement, project["dependencies"]) if each.name in pins]
    assert {"ipython", "ipywidgets"} <= {each.name for each in shared}
    assert [str(each) for each in shared if pins[each.name] not in each.specifier] == []
