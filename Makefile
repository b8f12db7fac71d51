PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs pages bench

demo: .venv/installed
	$(BIN)/python docs/examples/digits.py build/demo

test: .venv/installed
	$(BIN)/pytest -n 2 -q

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/mkdocs build --strict -q -f .mkdocs.yml

# Writes the output and the figures in the README and the manual anew.
pages: .venv/installed
	SDRX_REWRITE_PAGES=1 $(BIN)/pytest -q tests/test_docs.py

bench: .venv/installed
	$(BIN)/python -m tests.benchmarks $(ONLY)

.venv/installed: pyproject.toml plugins/example/pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e ".[dev]" -e plugins/example
	touch $@
