PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint docs benchmark benchmark-gpu

demo: $(VENV)/.installed
	$(BIN)/gatelab compare

test: $(VENV)/.installed-dev
	$(BIN)/pytest --numprocesses logical --maxprocesses 4 --dist worksteal

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# --strict fails on broken links. Docstring warnings are only logged, so the log is checked for them.
docs: $(VENV)/.installed-docs
	log=$$($(BIN)/zensical build --strict --clean 2>&1); status=$$?; echo "$$log"; \
		[ $$status = 0 ] && ! echo "$$log" | grep -qE '^(griffe|mkdocstrings)'

benchmark: $(VENV)/.installed-dev
	set -e; for name in training stacking closed_form features routing router serving branches scale commands; do \
		$(BIN)/python -m benchmarks.$$name; done

benchmark-gpu: $(VENV)/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses logical --maxprocesses 12 --dist worksteal
	$(BIN)/gatelab compare out=$$(mktemp -d)
	$(BIN)/python -m benchmarks.gpu
	$(BIN)/gatelab compare suite=cifar100 predictor=base,tree architecture=resnet9 out=$$(mktemp -d)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --editable .
	touch $@

$(VENV)/.installed-dev: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --editable '.[dev]'
	touch $@ $(VENV)/.installed

$(VENV)/.installed-docs: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --editable '.[docs]'
	touch $@ $(VENV)/.installed
