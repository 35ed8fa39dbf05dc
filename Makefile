# Each target first installs what it needs into .venv.

PYTHON ?= python3
AGAINST ?= main

BIN := .venv/bin
STAMPS := .venv/stamps
export PATH := $(CURDIR)/$(BIN):$(CURDIR)/.tools/bin:$(PATH):/usr/sbin

# Folders are listed too, so that removing a file counts as a change.
NATIVE := $(shell find native)
CPP := $(filter %.cpp %.h,$(NATIVE))
PROTOS := $(wildcard protos/kernelwire/v1/*.proto)
SERVICES := $(shell grep -l '^service ' $(PROTOS))
# A file's tests share servers and builds, so each file stays on one worker.
PARALLEL ?= --numprocesses auto --maxprocesses 8 --dist loadfile --no-loadscope-reorder
HAS_AVX2 := grep -q avx2 /proc/cpuinfo

# Or make would try to build the folder native/check from native/check.sh.
.SUFFIXES:
.NOTPARALLEL:
.PHONY: help demo serve examples bench check test lint pytest native-check image-test stubs breaking clean

help:
	@sed -n 's/^\([a-z-]*\):.*## /\1|/p' Makefile | awk -F '|' '{ printf "make %-13s %s\n", $$1, $$2 }'

demo: $(STAMPS)/module $(STAMPS)/demo ## Take a photograph, or IMAGE=path, through the core operators
	$(BIN)/python examples/demo.py $(if $(IMAGE),"$(patsubst ~/%,$(HOME)/%,$(IMAGE))")

serve: $(STAMPS)/module ## Run a server on 127.0.0.1:50051, or as ARGS="--listen ..." says
	$(BIN)/kernelwire-server $(ARGS)

examples: $(STAMPS)/module $(STAMPS)/torch $(STAMPS)/examples ## Run the examples
	$(BIN)/python examples/search.py
	$(BIN)/python examples/generate.py
	$(BIN)/python examples/rolling_mean.py
	$(BIN)/python examples/cartpole.py

bench: $(STAMPS)/module $(STAMPS)/torch $(STAMPS)/test ## Run the benchmarks
	$(BIN)/python benchmarks/kernels.py
	$(BIN)/python benchmarks/kernels.py chains
	$(BIN)/python benchmarks/models.py
	$(BIN)/python benchmarks/programs.py
	$(BIN)/python benchmarks/remote.py
	$(call run-if,command -v redis-server,redis-server,$(BIN)/python benchmarks/calls.py)
	$(call run-if,command -v redis-server,redis-server,$(BIN)/python benchmarks/rings.py)
	$(call run-if,command -v haproxy,haproxy,$(BIN)/python benchmarks/proxy.py)

check: lint ## Run lint and the quick tests
	$(BIN)/pytest $(PARALLEL) -m 'not slow and not image' $(ARGS)

test: lint pytest native-check ## Run the next three

lint: $(STAMPS)/torch $(STAMPS)/test $(STAMPS)/strict-module .venv-stubs/stamp ## Check style, types, stubs and protos
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	@echo clang-format; $(BIN)/clang-format --dry-run --Werror $(CPP)
	$(call generate-stubs,build/stubs)
	@diff -r -x __init__.py -x __pycache__ build/stubs/kernelwire/v1 client/kernelwire/v1 \
		|| { echo "The stubs are stale: run make stubs"; exit 1; }
	$(call run-if,command -v buf,buf,buf lint)

pytest: $(STAMPS)/torch $(STAMPS)/test $(STAMPS)/strict-module ## Run the tests, or those that ARGS picks
	$(BIN)/pytest $(PARALLEL) $(ARGS)

native-check: $(STAMPS)/build ## Run the kernels under sanitizers and emulators
	$(call run-if,$(HAS_AVX2),an AVX2 processor,native/check.sh address thread wide)
	$(call run-if,$(HAS_AVX2) && command -v g++-11,g++-11 and an AVX2 processor,native/check.sh gcc-11)
	$(call run-if,$(HAS_AVX2) && command -v qemu-x86_64,qemu-user on x86-64,native/check.sh no-avx)
	$(call run-if,command -v qemu-aarch64 && command -v aarch64-linux-gnu-g++,qemu-user and g++-aarch64-linux-gnu,native/check.sh aarch64)

# The tests get a network and processes of their own, since the image listens on every interface.
image-test: export STORAGE_DRIVER := vfs
image-test: export BUILDAH_ISOLATION := chroot
image-test: $(STAMPS)/module $(STAMPS)/torch $(STAMPS)/test ## Build and run the images; needs root, buildah and debootstrap
	tests/shipping/build_images.sh
	unshare --net --pid --fork --mount-proc \
		sh -c 'ip link set lo up && $(BIN)/pytest -m image tests/shipping/test_image.py'

stubs: .venv-stubs/stamp ## Generate the Python stubs from protos/
	rm -f client/kernelwire/v1/*_pb2*
	$(call generate-stubs,client)

breaking: ## Check protos/ for breaking changes since the git ref AGAINST
	@buf breaking --against ".git#ref=$$(git rev-parse --verify '$(AGAINST)^{commit}')" \
		&& echo "Nothing breaks clients of $(AGAINST)"

clean: ## Remove the environments and what was built
	rm -rf .venv .venv-stubs build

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

$(addprefix $(STAMPS)/,build demo examples test): $(STAMPS)/%: pyproject.toml $(STAMPS)/environment
	$(BIN)/pip install --quiet --group $*
	@touch $@

$(STAMPS)/torch: $(STAMPS)/environment
	$(BIN)/pip install torch==2.13.0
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
