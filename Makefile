PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
# A process a core, each with one thread: most tests are too small to gain from more.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile

.PHONY: setup demo test test-fast lint gpu-check

setup: $(INSTALLED)

$(INSTALLED): pyproject.toml setup.py $(wildcard cuda/*/*.h cuda/*/*.cpp)
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable ".[dev]"
	touch $@

demo: setup
	$(BIN)/openvoxel demo -s demo.ovx

test: setup
	$(PYTEST)

test-fast: setup
	$(PYTEST) -m "not models"

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Installs nothing: the package is built into a folder of its own, with what $(PYTHON) has.
gpu-check:
	rm -rf build/gpu-check/lib && mkdir -p build/gpu-check/lib
	$(PYTHON) setup.py --quiet build --build-base build/gpu-check --build-lib build/gpu-check/lib \
		egg_info --egg-base build/gpu-check/lib
	PYTHONPATH="$(CURDIR)/build/gpu-check/lib$${PYTHONPATH:+:$$PYTHONPATH}" $(PYTHON) benchmarks/gpu_check.py $(ARGS)
