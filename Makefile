PYTHON ?= python3
BIN := .venv/bin
LOWEST := .venv/lowest
WHEEL_DEMOS := demo-python3.13 demo-python3.14
# The install leaves compiling to `compile`, which shows its progress and which `demo` and `lint` do without.
INSTALL := INFERCACHE_INTERPRETED=1 $(BIN)/uv pip install --quiet --python .venv --editable .
# The suites that mostly start processes or wait on servers. They would take `make test` past ten minutes.
SLOW := $(addprefix tests/,clients deploy docs fleet fuzz limits loadtest memcached offline reload rolling \
	security servers workers chat/test_llama_cpp.py cli/test_commands.py redis/test_connecting.py \
	redis/test_outages.py triton/test_streams.py)
# One lock serves every processor and every supported Python. The image installs only wheels.
LOCK = $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --only-binary :all: \
	--generate-hashes --annotation-style line --custom-compile-command 'make lock' $(ARGS)
PRINT_BUILD_REQUIRES := import tomllib; \
	print(*tomllib.load(open("pyproject.toml", "rb"))["build-system"]["requires"], sep="\n")

.PHONY: compile demo demo-lowest demo-wheels $(WHEEL_DEMOS) test test-slow test-services testbed \
	test-cluster test-image test-packaging lint bench protos manifests lock

# Does nothing if no source has changed.
compile: .venv/.project
	@$(BIN)/python -m compiling.build

# It does not wait for the compiler, but uses a build that is up to date.
demo: .venv/.project
	$(BIN)/infercache demo

# A real model server to follow the manual with: sample-triton, -embeddings, -chat or -mosec.
sample-%: .venv/.dev
	@$(BIN)/python -m loadtest.testbed.samples $*

# The demo, on the lowest version of each dependency that pyproject.toml allows.
demo-lowest: compile
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct --editable '.[similar]'
	$(LOWEST)/bin/infercache demo

# The demo with two workers, from a wheel, on each of the newer Pythons. Translating takes one core.
demo-wheels: .venv/.dev
	$(MAKE) --jobs 2 --output-sync --no-print-directory $(WHEEL_DEMOS)

$(WHEEL_DEMOS): demo-%: .venv/.dev
	$(BIN)/python -m loadtest.testbed.install $*
	$(BIN)/uv venv --quiet --clear --python .tools/$*/bin/python .venv/$*
	CFLAGS=-O0 $(BIN)/uv build --wheel --python .venv/$* --out-dir .venv/$*/dist
	$(BIN)/uv pip install --quiet --python .venv/$* --only-binary :all: .venv/$*/dist/*.whl
	.venv/$*/bin/infercache --version | grep -w compiled
	.venv/$*/bin/infercache demo --workers 2

# Tests wait on servers much of the time, so four at once pay even on two cores.
test: testbed
	$(BIN)/pytest --numprocesses 4 --ignore tests/test_packaging.py --ignore tests/services \
		$(addprefix --ignore ,$(SLOW)) $(ARGS)

test-slow: testbed
	$(BIN)/pytest --numprocesses 4 --ignore tests/deploy/test_cluster.py \
		--ignore tests/deploy/test_image.py $(SLOW) $(ARGS)

test-services: .venv/.dev compile
	$(BIN)/python -m loadtest.testbed.install bentoml ollama torchserve java kserve mosec llama gguf triton
	$(BIN)/pytest tests/services $(ARGS)

testbed: .venv/.dev compile
	$(BIN)/python -m loadtest.testbed.install triton mlserver mlserver-sklearn kserve grpcurl perf_analyzer \
		redis kustomize helm promtool memcached mosec llama gguf haproxy
	@$(BIN)/python -m compileall -q gateway backends protos loadtest

test-cluster: .venv/.dev
	$(BIN)/python -m loadtest.testbed.install helm etcd kubernetes-server kubernetes-client
	$(BIN)/pytest tests/deploy/test_cluster.py

test-image: .venv/.dev
	$(BIN)/python -m loadtest.testbed.install buildah netavark mmdebstrap python3.12 helm triton
	$(BIN)/pytest tests/deploy/test_image.py $(ARGS)

test-packaging: .venv/.dev compile
	$(BIN)/python -m loadtest.testbed.install triton
	$(BIN)/pytest tests/test_packaging.py

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/mypy --platform darwin --cache-dir .mypy_cache/darwin
	$(BIN)/python -m compiling.check
	$(BIN)/lint-imports
	$(BIN)/python protos/generate.py --check

bench: .venv/.dev compile
	$(BIN)/python -m loadtest.testbed.install triton redis haproxy nginx nghttp2
	$(BIN)/python -m loadtest.benchmarks.bench $(ARGS)

protos: .venv/.dev
	$(BIN)/python protos/generate.py

manifests: .venv/.dev
	$(BIN)/python -m deploy.generate

# Keeps each locked version that pyproject.toml still allows. ARGS=--upgrade takes the newest ones.
lock: | $(BIN)/uv
	$(LOCK) pyproject.toml --extra similar --output-file deploy/lock/runtime.txt
	$(BIN)/python -c '$(PRINT_BUILD_REQUIRES)' | $(LOCK) - --no-annotate \
		--constraints deploy/lock/runtime.txt --output-file deploy/lock/build.txt

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

.venv/.project: pyproject.toml | $(BIN)/uv
	$(INSTALL) --group compile
	@touch $@

.venv/.dev: pyproject.toml | $(BIN)/uv
	$(INSTALL) --compile-bytecode --group dev
	@touch $@ .venv/.project
