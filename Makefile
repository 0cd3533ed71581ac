PYTHON ?= python3
BIN := .venv/bin
COLAB ?= .venv/colab
HAS_NODE := $(shell command -v node >/dev/null && command -v npm)

# Compiling every installed file takes minutes, so Python compiles and keeps only those that it imports.
unexport PYTHONDONTWRITEBYTECODE

# Three workers keep two cores busy, since tests also wait for browsers and ranks. Further threads would only wait for
# each other. tests/conftest.py puts the longest files first.
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder

.PHONY: demo lab quick test test-long test-gpu test-colab lint lint-python lint-javascript

demo: .venv/.runtime
	$(BIN)/explorer demo

lab: .venv/.runtime
	$(BIN)/jupyter lab notebooks/quickstart.ipynb

quick: .venv/.installed
	$(PYTEST) -m 'not (ranks or browser or notebook or process or long)' $(PYTEST_ARGS)

test: lint
	$(PYTEST) -m 'not long' $(PYTEST_ARGS)

test-long: .venv/.installed
	$(PYTEST) -m long $(PYTEST_ARGS)

test-gpu: .venv/.installed
	@$(BIN)/python -c 'import sys, torch; torch.cuda.is_available() or sys.exit(f"torch {torch.__version__} finds no CUDA GPU. Check nvidia-smi, and that this torch is a CUDA build.")'
	$(BIN)/pytest -m gpu $(PYTEST_ARGS)

# Its own environment has Colab's versions of the notebook packages, and borrows all the others from .venv.
test-colab: $(COLAB)/.installed
	JUPYTERLAB_DIR=$(CURDIR)/.venv/share/jupyter/lab OMP_WAIT_POLICY=PASSIVE $(COLAB)/bin/python -m pytest --require-browser \
		tests/hosts/colab.py tests/hosts/test_jupyterlab.py tests/test_magics.py tests/export/test_figure.py $(PYTEST_ARGS)

lint: lint-python lint-javascript

lint-python: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

ifneq ($(HAS_NODE),)
lint-javascript: node_modules/.installed
	npm run --silent check
else ifneq ($(REQUIRE_NODE),)
lint-javascript:
	$(error The JavaScript checks need node and npm on PATH, and REQUIRE_NODE forbids skipping them. Install Node 20)
else
lint-javascript:
	@echo "Skipping the JavaScript checks (biome, tsc), which need node and npm on PATH. Install Node 20 to run them."
endif

.venv/.runtime: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --editable .
	touch $@

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --editable '.[dev]'
	touch $@ .venv/.runtime

SITE := -c 'import site; print(site.getsitepackages()[0])'
$(COLAB)/.installed: tests/hosts/colab-pins.txt pyproject.toml | .venv/.installed
	$(BIN)/python -m venv --clear $(COLAB)
	$(COLAB)/bin/pip install --quiet --no-compile --no-deps --requirement $<
	$(BIN)/python $(SITE) > "$$($(COLAB)/bin/python $(SITE))/borrowed.pth"
	$(COLAB)/bin/pip install --quiet --no-compile --no-warn-conflicts --requirement $<
	$(COLAB)/bin/pip install --quiet --no-compile --editable .
	touch $@

node_modules/.installed: package.json package-lock.json
	npm ci --silent --no-audit --no-fund
	touch $@
