PYTHON ?= python3
BIN := .venv/bin
HAS_NODE := $(shell command -v node >/dev/null && command -v npm)

# Compiling every installed file takes minutes, so Python compiles and keeps only those that it imports.
unexport PYTHONDONTWRITEBYTECODE

# Two workers share the cores, so idle OpenMP threads must not spin. tests/conftest.py puts the longest files first.
PYTEST := OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

.PHONY: demo lab quick test lint lint-python lint-javascript

demo: .venv/.runtime
	$(BIN)/explorer demo

lab: .venv/.runtime
	$(BIN)/jupyter lab notebooks/quickstart.ipynb

quick: .venv/.installed
	$(PYTEST) -m 'not (ranks or browser or notebook or process)' $(PYTEST_ARGS)

test: lint
	$(PYTEST) $(PYTEST_ARGS)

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

node_modules/.installed: package.json package-lock.json
	npm ci --silent --no-audit --no-fund
	touch $@
