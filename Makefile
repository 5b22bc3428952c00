PYTHON ?= python3
BIN := .venv/bin
# pip compiles on one core. A few of torch's files are for a newer Python, and fail to.
COMPILE := $(BIN)/python -m compileall -qq -j0 .venv/lib || true

.PHONY: demo test bench gpu docs

demo: .venv/.base
	$(BIN)/flowbench eval --plugin aif --task demo -M do_image_splitting=false

test: .venv/.full
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports
	$(BIN)/mypy
	$(BIN)/pytest -n 2 --dist loadfile

bench: .venv/.full .venv/vlmprobe
	$(BIN)/pip install --quiet -e '.[bench]'
	$(BIN)/python -m benchmarks $(ARGS)

gpu: .venv/.base
	$(BIN)/pip install --quiet pytest pytest-xdist hypothesis
	$(BIN)/python -m benchmarks.gpu $(ARGS)

docs: .venv/.base
	$(BIN)/python docs/generate.py

# A peer that needs an older transformers. It shares our torch.
.venv/vlmprobe: | $(BIN)/pip
	$(BIN)/pip install --quiet --no-warn-conflicts --target $@ vlmprobe==1.0.1 --no-deps
	$(BIN)/pip install --quiet --no-warn-conflicts --target $@ transformers==5.3.0

$(BIN)/pip:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "flowbench needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile -e .
	$(COMPILE)
	touch $@

.venv/.full: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile -e '.[dev,lmms,lora,quantised,ray]'
	$(COMPILE)
	touch $@ .venv/.base
