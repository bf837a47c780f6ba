PYTHON ?= python3
BIN := .venv/bin
LOWEST := .venv/lowest
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python .venv --editable .

.PHONY: demo demo-lowest test lint bench protos

demo: .venv/.project
	$(BIN)/infercache demo

# The demo, on the lowest version of each dependency that pyproject.toml allows.
demo-lowest: | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct --editable '.[similar]'
	$(LOWEST)/bin/infercache demo

test: .venv/.dev
	$(BIN)/python -m loadtest.testbed.install triton mlserver kserve grpcurl perf_analyzer redis kustomize
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python protos/generate.py --check

bench: .venv/.dev
	$(BIN)/python -m loadtest.testbed.install triton redis haproxy nghttp2
	$(BIN)/python -m loadtest.bench $(ARGS)

protos: .venv/.dev
	$(BIN)/python protos/generate.py

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

.venv/.project: pyproject.toml | $(BIN)/uv
	$(INSTALL)
	@touch $@

.venv/.dev: pyproject.toml | $(BIN)/uv
	$(INSTALL) --group dev
	@touch $@ .venv/.project
