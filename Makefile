# Each target makes the environment that it needs. PYTHON chooses the interpreter: 3.11 or later.
PYTHON ?= python3
DEV := .venv/bin
DEMO := .venv-demo/bin

.PHONY: demo test test-browser test-conformance test-docs lint wheel bench

demo: $(DEMO)/.installed
	$(DEMO)/python scripts/demo.py

test: $(DEV)/.installed
	$(DEV)/pytest -q -n auto

test-browser: $(DEV)/.installed
	$(DEV)/python scripts/install_browser.py
	$(DEV)/pytest -q -m browser

test-conformance: $(DEV)/.installed
	$(DEV)/pytest -q -n auto -rP -m conformance

test-docs: $(DEV)/.installed
	$(DEV)/python scripts/run_docs.py

lint: $(DEV)/.installed
	$(DEV)/ruff check .
	$(DEV)/ruff format --check .
	$(DEV)/mypy
	$(DEV)/lint-imports

wheel: $(DEV)/.installed
	scripts/check_wheel.sh $(DEV)/python

bench: $(DEV)/.installed
	$(DEV)/python benchmarks/growth.py
	$(DEV)/python benchmarks/executor.py

$(DEV)/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(DEV)/pip install --quiet --disable-pip-version-check --editable '.[runtimes,micro,dev]'
	touch $@

$(DEMO)/.installed: pyproject.toml
	$(PYTHON) -m venv .venv-demo
	$(DEMO)/pip install --quiet --disable-pip-version-check --editable .
	touch $@
