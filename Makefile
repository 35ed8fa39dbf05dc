# Each target first installs what it needs into .venv.

PYTHON ?= python3
AGAINST ?= main

BIN := .venv/bin
STAMPS := .venv/stamps
export PATH := $(CURDIR)/$(BIN):$(CURDIR)/.tools/bin:$(PATH):/usr/sbin
# The tests start Python hundreds of times, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

# Folders are listed too, so that removing a file counts as a change.
NATIVE := $(shell find native)
CPP := $(filter %.cpp %.h,$(NATIVE))
PROTOS := $(wildcard protos/kernelwire/v1/*.proto)
# Other libraries define these messages too, so the server keeps them in a pool of its own.
INFERENCE := server/kernelwire_server/transport/inference
SERVICES := $(shell grep -l '^service ' $(PROTOS))
# A file's tests share servers and builds, so each file stays on one worker. Many of them wait, so
# there is a worker more than there are cores.
PARALLEL ?= --numprocesses $(shell expr $$(nproc) + 1) --maxprocesses 8 --dist loadfile --no-loadscope-reorder
# Ray runs with no way out of this machine, so the example's model must be here first.
FETCH_MINILM := $(BIN)/python -c 'import huggingface_hub as hub; hub.snapshot_download( \
	"sentence-transformers/all-MiniLM-L6-v2", allow_patterns=["*.json", "*.txt", "model.safetensors"])'
HAS_AVX2 := grep -q avx2 /proc/cpuinfo

# Or make would try to build the folder native/check from native/check.sh.
.SUFFIXES:
.NOTPARALLEL:
TESTED := $(STAMPS)/torch $(STAMPS)/torchao $(STAMPS)/kserve $(STAMPS)/test $(STAMPS)/strict-module
LINTS := ruff-check ruff-format mypy clang-format fresh-stubs buf-lint
NATIVE_CHECKS := address thread aarch64 no-avx
.PHONY: help demo serve examples bench check test lint pytest cluster-test native-check image-test stubs breaking clean
.PHONY: quick-tests $(LINTS) $(NATIVE_CHECKS)

help:
	@sed -n 's/^\([a-z-]*\):.*## /\1|/p' Makefile | awk -F '|' '{ printf "make %-13s %s\n", $$1, $$2 }'

demo: $(STAMPS)/module $(STAMPS)/demo ## Take a photograph, or IMAGE=path, through the core operators
	$(BIN)/python examples/demo.py $(if $(IMAGE),"$(patsubst ~/%,$(HOME)/%,$(IMAGE))")

serve: $(STAMPS)/module ## Run a server on 127.0.0.1:50051, or as ARGS="--listen ..." says
	$(BIN)/kernelwire-server $(ARGS)

examples: $(STAMPS)/module $(STAMPS)/torch $(STAMPS)/examples ## Run the examples
	$(BIN)/python examples/search.py
	$(BIN)/python examples/chat.py "What is the capital of France?" "And of Italy?"
	$(BIN)/python examples/rolling_mean.py
	$(BIN)/python examples/cartpole.py

bench: $(STAMPS)/module $(STAMPS)/torch $(STAMPS)/test $(STAMPS)/bench ## Run the benchmarks
	$(BIN)/python benchmarks/kernels.py
	$(BIN)/python benchmarks/kernels.py chains
	$(BIN)/python benchmarks/models.py
	$(BIN)/python benchmarks/weights.py
	$(BIN)/python benchmarks/conversations.py
	$(BIN)/python benchmarks/serving.py
	$(BIN)/python benchmarks/recurrences.py
	$(BIN)/python benchmarks/programs.py
	$(BIN)/python benchmarks/remote.py
	$(BIN)/python benchmarks/tables.py
	tests/cluster/isolated.sh $(BIN)/python benchmarks/cluster.py
	$(call run-if,command -v redis-server,redis-server,$(BIN)/python benchmarks/calls.py)
	$(call run-if,command -v redis-server,redis-server,$(BIN)/python benchmarks/rings.py)
	$(call run-if,command -v haproxy,haproxy,$(BIN)/python benchmarks/proxy.py)

check: ## Run lint and the quick tests
	$(call run-stages,$(LINTS) quick-tests)

test: $(STAMPS)/build ## Run the next four
	$(call run-stages,$(LINTS) pytest cluster-test no-avx,address thread aarch64)

lint: ## Check style, types, stubs and protos
	$(call run-stages,$(LINTS))

pytest: $(TESTED) ## Run the tests, or those that ARGS picks
	$(BIN)/pytest $(PARALLEL) $(ARGS)

cluster-test: $(TESTED) ## Run the tests on three Ray nodes, in a network of their own
	@$(FETCH_MINILM)
	tests/cluster/isolated.sh $(BIN)/pytest -m ray $(or $(ARGS),tests/cluster)

native-check: ## Run the kernels under sanitizers and emulators
	$(call run-stages,$(NATIVE_CHECKS))

quick-tests: $(TESTED)
	$(BIN)/pytest $(PARALLEL) -m 'not slow and not image and not ray' $(ARGS)

ruff-check: $(STAMPS)/test
	$(BIN)/ruff check

ruff-format: $(STAMPS)/test
	$(BIN)/ruff format --check

mypy: $(TESTED)
	$(BIN)/mypy

clang-format: $(STAMPS)/test
	@echo clang-format; $(BIN)/clang-format --dry-run --Werror $(CPP)

fresh-stubs: .venv-stubs/stamp
	$(call generate-stubs,build/stubs,build/stubs)
	@diff -r -x __init__.py -x __pycache__ build/stubs/kernelwire/v1 client/kernelwire/v1 \
		&& cmp build/stubs/inference.binpb $(INFERENCE)/inference.binpb \
		&& cmp build/stubs/inference_pb2.pyi $(INFERENCE)/inference_pb2.pyi \
		|| { echo "The stubs are stale: run make stubs"; exit 1; }

buf-lint:
	$(call run-if,command -v buf,buf,buf lint)

address: $(STAMPS)/build
	$(call run-if,$(HAS_AVX2),an AVX2 processor,native/check.sh $@)

thread: $(STAMPS)/build
	$(call run-if,$(HAS_AVX2) && command -v g++-11,g++-11 and an AVX2 processor,native/check.sh $@)

aarch64: $(STAMPS)/build
	$(call run-if,command -v qemu-aarch64 && command -v aarch64-linux-gnu-g++,qemu-user and g++-aarch64-linux-gnu,native/check.sh $@)

no-avx: $(STAMPS)/strict-module
	$(call run-if,$(HAS_AVX2) && command -v qemu-x86_64,qemu-user on x86-64,native/check.sh $@)

# The tests get a network and processes of their own, since the image listens on every interface.
image-test: export STORAGE_DRIVER := vfs
image-test: export BUILDAH_ISOLATION := chroot
image-test: $(STAMPS)/module $(STAMPS)/torch $(STAMPS)/test ## Build and run the images; needs root, buildah and debootstrap
	tests/shipping/build_images.sh
	unshare --net --pid --fork --mount-proc \
		sh -c 'ip link set lo up && $(BIN)/pytest -m image tests/shipping/test_image.py'

stubs: .venv-stubs/stamp ## Generate the Python stubs from protos/
	rm -f client/kernelwire/v1/*_pb2*
	$(call generate-stubs,client,$(INFERENCE))

breaking: ## Check protos/ for breaking changes since the git ref AGAINST
	@buf breaking --against ".git#ref=$$(git rev-parse --verify '$(AGAINST)^{commit}')" \
		&& echo "Nothing breaks clients of $(AGAINST)"

clean: ## Remove the environments and what was built
	rm -rf .venv .venv-stubs build

# $(call run-stages,TARGETS,TARGETS FOR IDLE CORES). It goes on past a failure, and names them all at
# the end. The pipe only runs the two lists side by side.
define run-stages
@failed=$$(mktemp); trap 'rm $$failed' EXIT; \
	for stage in $(2); do nice -n 19 $(MAKE) --no-print-directory $$stage || echo $$stage >>$$failed; done >&2 | \
	for stage in $(1); do $(MAKE) --no-print-directory $$stage || echo $$stage >>$$failed; done; \
	if [ -s $$failed ]; then echo "These stages failed:" $$(cat $$failed); exit 1; fi
endef

# $(call run-if,CONDITION,WHAT IT TESTS FOR,COMMAND). In CI, nothing is skipped.
define run-if
@if ($(1)) >/dev/null 2>&1; then echo "$(3)"; $(3); \
	elif [ -z "$$CI" ]; then echo "Skipped $(3), which needs $(2)"; \
	else echo "$(3) needs $(2)" >&2; exit 1; fi
endef

define generate-stubs
@rm -rf build/stubs && mkdir -p $(1)
.venv-stubs/bin/python -m grpc_tools.protoc -I protos --python_out=$(1) --pyi_out=$(1) $(PROTOS)
.venv-stubs/bin/python -m grpc_tools.protoc -I protos --grpc_python_out=$(1) $(SERVICES)
.venv-stubs/bin/python -m grpc_tools.protoc -I protos/inference --pyi_out=$(2) \
	--descriptor_set_out=$(2)/inference.binpb inference.proto
endef

# Dependency groups came with pip 25.1.
define create-environment
$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Set PYTHON to Python 3.11 or later")'
$(PYTHON) -m venv $(1)
$(1)/bin/pip install --quiet 'pip>=25.1'
endef

# The build folder stays, so that only what changed is compiled again.
define install-module
@echo "Compiling the kernels, which takes a few minutes the first time"
$(BIN)/pip install --quiet --no-build-isolation --editable . -C build-dir=build/module \
	-C cmake.define.CMAKE_COMPILE_WARNING_AS_ERROR=$(1)
endef

$(STAMPS)/environment:
	$(call create-environment,.venv)
	@mkdir -p $(STAMPS) && touch $@

# Few of the installed modules are ever imported, so each is compiled only then.
$(addprefix $(STAMPS)/,bench build demo examples test): $(STAMPS)/%: pyproject.toml $(STAMPS)/environment
	$(BIN)/pip install --quiet --no-compile --group $*
	@touch $@

$(STAMPS)/torch: $(STAMPS)/environment
	$(BIN)/pip install --no-compile torch==2.13.0
	@touch $@

# Apart, since transformers would import it in every test.
$(STAMPS)/torchao: $(STAMPS)/environment
	$(BIN)/pip install --quiet --no-compile --no-deps --upgrade --target .venv/torchao torchao==0.18.0
	@touch $@

# Apart, since it needs an older protobuf.
$(STAMPS)/kserve: pyproject.toml $(STAMPS)/environment
	rm -rf .venv/kserve
	$(BIN)/pip install --quiet --no-compile --no-warn-conflicts --target .venv/kserve --group kserve
	@touch $@

# Once strict, it stays so, since a change of flags compiles everything again.
$(STAMPS)/module: $(STAMPS)/build $(NATIVE)
	$(call install-module,$(if $(wildcard $(STAMPS)/strict-module),ON,OFF))
	@touch $@

# For the tests, compiler warnings are errors.
$(STAMPS)/strict-module: $(STAMPS)/build $(NATIVE)
	$(call install-module,ON)
	@touch $@ $(STAMPS)/module

.venv-stubs/stamp: pyproject.toml
	$(call create-environment,.venv-stubs)
	.venv-stubs/bin/pip install --quiet --group stubs
	@touch $@
