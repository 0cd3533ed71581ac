PYTHON ?= python3
BIN := .venv/bin

# Compiling every installed file takes minutes, so Python compiles and keeps only those that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo lab test lint

demo: .venv/.installed
	$(BIN)/explorer demo

lab: .venv/.installed
	$(BIN)/jupyter lab notebooks/quickstart.ipynb

# Two workers share the cores, so idle OpenMP threads must not spin.
test: lint
	OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest -n 2 --dist loadfile $(PYTEST_ARGS)

lint: .venv/.installed node_modules/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npm run --silent check

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --editable '.[dev]'
	touch $@

node_modules/.installed: package.json package-lock.json
	npm ci --silent --no-audit --no-fund
	touch $@
