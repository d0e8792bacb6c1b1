PYTHON ?= python3
VENV ?= .venv
MODEL ?= atss
BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: demo test lint bench setup

demo: $(READY)
	$(BIN)/python -m mmdet_ext.cli.demo configs/$(MODEL)/$(MODEL)_demo.py

test: $(READY)
	$(BIN)/python -m pytest

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY)
	for part in assigner dense corner; do $(BIN)/python -m benchmarks.$$part $(ARGS) || exit; done

setup: $(READY)

# mmengine asks for the desktop build of OpenCV, which does not import on a bare server.
$(READY): setup.py constraints.txt
	$(PYTHON) tools/install_mmcv.py --check
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[stack,onnx,dev]'
	$(BIN)/python -c 'import cv2' 2>/dev/null || { \
	  $(BIN)/python -m pip uninstall --yes opencv-python && \
	  $(BIN)/python -m pip install --force-reinstall --no-deps opencv-python-headless; }
	$(BIN)/mmdet-ext-install-mmcv
	touch $@
