PYTHON ?= python3
BIN := .venv/bin
HAS_NODE := $(shell command -v node >/dev/null && command -v npm)

# Compiling every installed file takes minutes, so Python compiles and keeps only those that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo lab test lint lint-python lint-javascript

demo: .venv/.installed
	$(BIN)/explorer demo

lab: .venv/.installed
	$(BIN)/jupyter lab notebooks/quickstart.ipynb

# Two workers share the cores, so idle OpenMP threads must not spin.
test: lint
	OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest -n 2 --dist loadfile $(PYTEST_ARGS)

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

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --editable '.[dev]'
	touch $@

node_modules/.installed: package.json package-lock.json
	npm ci --silent --no-audit --no-fund
	touch $@
