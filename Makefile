PYTHON_VERSION := $(file < .python-version)
PYTHON ?= python$(PYTHON_VERSION)
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL_PACKAGES ?= $(BIN)/python -m pip install --quiet --disable-pip-version-check

# Without cached bytecode, every daemon and worker that a test starts compiles its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint

demo: $(VENV)/demo.installed
	$(BIN)/python -m tools.demo

# There are more workers than the two cores of CI, because many tests wait for a daemon.
# Thread pools would only compete with them, and glibc would fault in the pages of every large array again.
test: export OMP_NUM_THREADS = 1
test: export OPENCV_FOR_THREADS_NUM = 1
test: export MALLOC_MMAP_THRESHOLD_ = 33554432
test: export MALLOC_TRIM_THRESHOLD_ = 268435456
test: $(VENV)/test.installed
	$(BIN)/python -m pytest --numprocesses 3 --dist worksteal

lint: $(VENV)/lint.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# The target names the Python version, so an environment of another version is replaced.
$(BIN)/python$(PYTHON_VERSION):
	@$(PYTHON) -c '' 2>/dev/null || { \
	  echo "$(PYTHON) was not found. Install it, for example with: uv python install $(PYTHON_VERSION)" >&2; exit 1; }
	$(PYTHON) -m venv --clear $(VENV)

# One stamp file for each extra of pyproject.toml.
$(VENV)/%.installed: pyproject.toml | $(BIN)/python$(PYTHON_VERSION)
	$(INSTALL_PACKAGES) --editable '.[$*]'
	touch $@
