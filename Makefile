PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
VENV ?= .venv
BIN := $(VENV)/bin
# No compiler is needed: ANTLR's runtime, which Hydra uses, is pure Python but has no wheel.
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check \
	--constraint constraints.txt --only-binary :all: --no-binary antlr4-python3-runtime

.PHONY: run test test-full test-robot lint pins

run: $(VENV)/.run
	$(BIN)/python -m fer_lab.run experiment=iwoa_cnn_dogs

test: $(VENV)/.dev
	$(BIN)/python -m pytest -n 2 --dist loadgroup -m "not slow" $(TESTS)

test-full: $(VENV)/.dev
	$(BIN)/python -m pytest -n 2 --dist loadgroup

# qi has no build past 3.12, so these tests skip in the other targets.
test-robot:
	$(MAKE) test PYTHON=python3.12 VENV=$(VENV)-robot TESTS=tests/test_robot.py

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# Needs uv. Rewrites the pinned versions after a change to pyproject.toml. TensorFlow pins h5py
# itself, differently for each Python.
pins:
	uv pip compile pyproject.toml --all-extras --universal --python-version 3.12 --upgrade \
		--no-emit-package h5py --no-header --no-annotate --quiet --output-file constraints.txt

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(0 if (3, 12) <= sys.version_info[:2] <= (3, 14) else \
		"TensorFlow has no build for 3.15, so fer_lab needs Python 3.12 to 3.14. Name one: make run PYTHON=python3.14")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.run: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing into $(VENV). This takes a few minutes, once."
	$(INSTALL) --editable .
	@touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing into $(VENV), with the extras. This takes a few minutes, once."
	$(INSTALL) --editable ".[dev,bbob,cluster,export,pretrained,robot]"
	@touch $@ $(VENV)/.run
