PYTHON ?= python3
BIN := .venv/bin
# The user's uv if there is one, and otherwise a private copy.
UV ?= $(if $(shell command -v uv),uv,build/uv/bin/uv)
# The three packages as they are once installed, for tools that cannot follow the mapping in pyproject.toml.
LINKS := build/links
PYTEST := $(BIN)/pytest --quiet --numprocesses 2 --dist worksteal
# uv compiles no bytecode, so without a cache every process would compile torch again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-fast test-cluster check docs catalog versions gpu links

install: .venv/installed

# From the root directory, because pyenv would otherwise look for the Python of .python-version.
build/uv/bin/uv:
	@(cd / && $(PYTHON) -m venv "$(CURDIR)/build/uv") >/dev/null 2>&1 && build/uv/bin/pip install --quiet uv \
		|| { echo "Install uv, then run make again: https://docs.astral.sh/uv/getting-started/installation/"; exit 1; }

.venv/installed: pyproject.toml uv.lock .python-version | $(filter build/%,$(UV))
	@$(UV) python find --quiet >/dev/null 2>&1 || $(UV) python install --quiet --no-bin 2>/dev/null \
		|| { echo "Install Python 3.14, then run make again: Ray needs it, and uv could not download it."; exit 1; }
	$(UV) sync --quiet --locked --all-extras
	touch $@

demo: install
	$(BIN)/paretotta run demo

test: install
	$(PYTEST) -m "not cluster"

test-fast: install
	$(PYTEST) -m "not cluster and not slow"

test-cluster: install
	$(BIN)/pytest --quiet -m cluster

check: install links
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/codespell
	cd $(LINKS) && ../../$(BIN)/mypy --config-file ../../pyproject.toml -p paretotta
	cd $(LINKS) && ../../$(BIN)/lint-imports --no-cache --config ../../pyproject.toml

# The API reference. It fails on a broken link, or on a docstring that names an argument which does not exist.
docs: install links
	$(BIN)/mkdocs build --quiet

# Files that are derived from the source. A test fails if one is out of date.
catalog: install
	$(BIN)/python -m paretotta.methods.introspection
	$(BIN)/paretotta schema > docs/study.schema.json

# Declares that the source gives the results of its stated versions, if the golden trials agree. See CONTRIBUTING.md.
versions: catalog
	$(BIN)/python tests/support/golden_versions.py

# Installs nothing, so that it runs on a borrowed machine that has torch, timm and SciPy.
gpu: links
	PYTHONPATH=$(LINKS) $(PYTHON) -P -m unittest discover --start-directory tests/cuda
	PYTHONPATH=$(LINKS) $(PYTHON) benchmarks/step.py
	PYTHONPATH=$(LINKS) $(PYTHON) benchmarks/step.py wrn-28-10-bn --batch-size 16
	PYTHONPATH=$(LINKS) $(PYTHON) benchmarks/levers.py

links:
	mkdir -p $(LINKS)/paretotta
	touch $(LINKS)/paretotta/__init__.py
	for package in datasets methods orchestrator; do ln -sfn ../../../$$package $(LINKS)/paretotta/$$package; done
