PYTHON ?= python3
BIN := .venv/bin

.PHONY: image chart demo sandbox demo-real sandbox-real test test-unit test-slow soak test-agent node-images test-nodes test-release image-test bench bench-quick bench-placement bench-edge lint clean

demo: .venv/.sandbox ## Run the examples on a throwaway control plane
	@$(BIN)/python -m sandbox demo

sandbox: .venv/.sandbox ## Keep that control plane up until Ctrl-C
	@$(BIN)/python -m sandbox up

demo-real: .venv/.sandbox ## As root: train a model on real kubelets, and cut a node's power
	@$(BIN)/python -m sandbox.real demo

sandbox-real: .venv/.sandbox ## As root: keep that cluster up until Ctrl-C
	@$(BIN)/python -m sandbox.real up

image: ## Build the image with docker, podman or buildah. IMAGE= names it; also BUILDER=, BASE_IMAGE= and BUILD_FLAGS=
	@hack/image.sh

chart: ## Package the chart into dist/. IMAGE= becomes its default image; also HELM= and DIST=
	@hack/chart.sh

# Files go to the workers in order, so that the short unit files fill the end. The tests start hundreds of
# short-lived programs, so Go's collect garbage less often and Python's keep their bytecode.
PARALLEL_PYTEST := GOGC=400 PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --dist=loadfile --no-loadscope-reorder

test: .venv/.dev ## Unit and end-to-end tests, except the slow ones
	$(PARALLEL_PYTEST) --numprocesses=3 -m 'not slow' tests/e2e tests/unit

test-unit: .venv/.dev ## The part of `make test` that needs no control plane
	$(PARALLEL_PYTEST) --numprocesses=2 -m 'not slow' tests/unit

test-slow: .venv/.dev ## Large jobs, real timeouts, restarts of the control plane, and the other seeds
	$(PARALLEL_PYTEST) --numprocesses=3 -m slow tests/e2e tests/unit

# The oldest supported version, and the newest on conda-forge with the gates that later ones turn on by default.
VERSIONS ?= 1.30 1.34
GATES_1.34 := ClearingNominatedNodeNameAfterBinding=true,PodTopologyLabelsAdmission=true,DRAExtendedResource=true
TESTS ?= tests/e2e
.PHONY: test-versions
test-versions: $(VERSIONS:%=test-version-%) ## The tests marked `versions`, on each of VERSIONS=. TESTS= picks files

test-version-%: .venv/.dev
	SANDBOX_KUBERNETES_VERSION=$* SANDBOX_FEATURE_GATES=$(GATES_$*) $(PARALLEL_PYTEST) --numprocesses=2 -m versions $(TESTS)

SEED ?= 1
DURATION ?= 240
MODE ?= second
soak: .venv/.dev ## Seeded churn and faults. SEED=, MODE=, and DURATION= in seconds
	$(BIN)/python -m tests.soak --seed=$(SEED) --duration=$(DURATION) --mode=$(MODE)

test-agent: .venv/.dev ## The agent against ping, in network namespaces with injected delay
	@test "$$(id -u)" = 0 && command -v ping >/dev/null || { echo "This needs root, iproute2 and ping." >&2; exit 1; }
	$(BIN)/pytest -s tests/netns

node-images: .venv/.dev ## As root: build ahead of time what test-nodes would build first
	$(BIN)/python -m sandbox.real build

test-nodes: .venv/.dev ## As root: TensorFlow, PyTorch, JAX, the chart, upgrades and power cuts on real kubelets
	$(BIN)/pytest --numprocesses=2 --dist=loadgroup tests/nodes

test-release: .venv/.dev ## Upgrade, rollback and uninstall; the alerts; installs from a wheel and a git URL
	@command -v promtool >/dev/null || { echo "This needs promtool, which comes with Prometheus." >&2; exit 1; }
	$(BIN)/pytest tests/release

image-test: .venv/.dev ## Build the Dockerfile with buildah and run it. BASE_IMAGE= skips making a base with mmdebstrap
	@test "$$(id -u)" = 0 && command -v buildah >/dev/null || { echo "This needs root, buildah and mmdebstrap." >&2; exit 1; }
	$(BIN)/pytest tests/image

bench: .venv/.dev ## Speed and memory, each beside its baseline. PARTS= picks some
	$(BIN)/python -m benchmarks $(PARTS)

bench-quick: .venv/.dev ## The same at each part's smallest size, with one run of each
	$(BIN)/python -m benchmarks --quick $(PARTS)

bench-placement: .venv/.dev ## How tightly jobs are placed, beside the stock scheduler
	$(BIN)/python -m benchmarks.placement

bench-edge: .venv/.dev ## Delay bounds and backup room. DELAYS= names a matrix
	$(BIN)/python -m benchmarks.edge $(if $(DELAYS),--delays '$(DELAYS)')

lint: .venv/.dev ## ruff, strict mypy and the layer contracts
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

clean:
	rm -rf .venv* .sandbox build dist *.egg-info

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("closeknit needs Python 3.11 or later: set PYTHON=")'
	$(PYTHON) -m venv .venv

# One stamp file per extra in setup.cfg.
.venv/.sandbox .venv/.dev: .venv/.%: setup.cfg | $(BIN)/python
	@echo "Installing closeknit[$*] into .venv"
	@$(BIN)/pip install --quiet --editable '.[$*]'
	@touch $@
