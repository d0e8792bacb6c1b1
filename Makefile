PYTHON ?= python3
VENV ?= .venv
MODEL ?= atss
IMAGE ?= cpu
BIN := $(VENV)/bin
READY := $(VENV)/.ready
# The tests' tensors are small, so two processes of one thread each are nearly twice as fast.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist loadfile

.PHONY: demo test test-all test-slow test-gpu lint docs bench bench-gpu setup check-install check-docker docker-train

demo: $(READY)
	$(BIN)/python -m mmdet_ext.cli.demo configs/$(MODEL)/$(MODEL)_demo.py

test: $(READY)
	$(PYTEST) -m "not slow"

test-slow: $(READY)
	$(PYTEST) -m slow

test-all: test test-slow test-gpu

# Without a GPU, this runs on a simulated one.
test-gpu: $(READY)
	EXAMPLES=$${EXAMPLES:-15} $(PYTEST) --gpu

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The reference from the code, and the tables of figures from benchmarks/results.
docs: $(READY)
	$(BIN)/python -m tools.reference
	$(BIN)/python -m benchmarks.pages

bench: $(READY)
	for part in functions assigner dense whole corner wide commands prediction data counts; do $(BIN)/python -m benchmarks.$$part $(ARGS) || exit; done

bench-gpu:
	$(MAKE) bench ARGS="--device cuda $(ARGS)"

setup: $(READY)

# WAY is wheel, sdist, git, classic or onedl. Each makes a new environment outside the checkout.
check-install:
	tests/installs/check.sh $(WAY) $(PYTHON)

check-docker:
	$(PYTHON) tests/installs/dockerfile_in_chroot.py

docker-train:
	mkdir -p work_dirs
	HOST_USER="$$(id -u):$$(id -g)" docker compose --file docker/compose.yaml run --build --rm \
	  $(IMAGE) mim train mmdet $(CONFIG) $(ARGS)

$(READY): setup.py constraints.txt
	$(PYTHON) tools/install_mmcv.py --check
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[stack,onnx,dev]'
	$(BIN)/mmdet-ext-install-mmcv
	touch $@
