# Every target installs what it needs into .venv first.

PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
KUBE := $(abspath $(VENV)/kube/bin)
RUST_SOURCES := Cargo.toml Cargo.lock $(shell find rust -name '*.rs' -o -name Cargo.toml)

unexport PYTHONDONTWRITEBYTECODE
export PYO3_PYTHON := $(abspath $(BIN)/python)
export PATH := $(PATH):$(HOME)/.cargo/bin

.PHONY: demo test lint format bench manifest install toolchain control-plane clean

demo: install
	$(BIN)/moorage simulate

test: $(VENV)/.tools control-plane
	cargo test --locked --package moorage-core
	PATH="$(KUBE):$$PATH" $(BIN)/pytest --numprocesses auto --dist loadgroup

lint: $(VENV)/.tools
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest moorage._core

format: $(VENV)/.tools
	cargo fmt
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

bench: install
	$(BIN)/python -m pip install --quiet --group bench
	$(BIN)/python -m benches $(if $(TRACES),--traces "$(TRACES)") $(if $(KUBE_BIN),--kube-bin "$(KUBE_BIN)") \
		$(if $(YUNIKORN),--yunikorn "$(YUNIKORN)") $(if $(RELEASE),--release "$(RELEASE)") \
		$(if $(JOBS),--jobs $(JOBS)) $(if $(SCALE),--scale $(SCALE)) $(addprefix --only ,$(ONLY)) \
		$(if $(CHURN_MINUTES),--churn-minutes $(CHURN_MINUTES))

# deploy/moorage.yaml is the chart with its default values, which a test checks.
manifest:
	manifest=$$(PATH="$(KUBE):$$PATH" helm template moorage deploy/chart --namespace kube-system) && \
		printf '# Made from deploy/chart by `make manifest`. See docs/kubernetes/deploying.md.\n%s\n' "$$manifest" >deploy/moorage.yaml

install: $(VENV)/.installed

toolchain:
	@$(PYTHON) -c 'import sys, ensurepip, venv; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
		echo "moorage needs Python 3.11 or newer with venv: https://www.python.org/downloads/" >&2; \
		echo "(on Debian or Ubuntu: apt install python3-venv). Choose one with: make PYTHON=python3.12" >&2; exit 1; }
	@command -v cargo >/dev/null || { echo "moorage needs Rust 1.89 or newer: https://rustup.rs" >&2; exit 1; }
	@command -v cc >/dev/null || { \
		echo "Rust needs a C linker: apt install build-essential, or xcode-select --install" >&2; exit 1; }

# The live tests run against a real etcd and kube-apiserver, and say so when they are skipped for want of them.
control-plane: $(VENV)/.installed
	@test -x "$(KUBE)/kube-apiserver" -a -x "$(KUBE)/helm" || ! command -v micromamba >/dev/null || \
		micromamba create --yes --quiet --prefix "$(abspath $(VENV)/kube)" --channel conda-forge \
			kubernetes-server=1.34.3 kubernetes-client=1.34.3 kubernetes-helm etcd || true
	@test -x "$(KUBE)/kube-apiserver" || command -v kube-apiserver >/dev/null || \
		echo "The live Kubernetes tests will be skipped. To run them, install micromamba (https://mamba.readthedocs.io) and run make test again."

$(BIN)/python: | toolchain
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml $(RUST_SOURCES) | $(BIN)/python toolchain
	$(BIN)/python -m pip install --quiet --upgrade 'pip>=25.1'
	@echo "Building the engine; the first time takes a minute or two."
	$(BIN)/python -m pip install --quiet --editable '.[kube,testing]'
	@touch $@

$(VENV)/.tools: pyproject.toml | $(VENV)/.installed
	$(BIN)/python -m pip install --quiet --group dev
	@touch $@

clean:
	rm -rf $(VENV) target python/moorage/_core.*.so
