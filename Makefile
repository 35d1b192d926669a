# Each target installs what it needs, into .venv unless it says otherwise.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
FOLDERS = cli configs export imaging nodes pipeline systemd
# A range would fetch a CUDA build of several GB even where a CPU build is at hand.
TORCH ?= torch==2.13.0
# The board: PYTEST_ARGS selects tests, as in `make board PYTEST_ARGS="-k camera"`.
POWER_CUTS ?= 30
BOARD_PACKAGES = cpio e2fsprogs fakeroot kmod python3 qemu-system-arm qemu-utils
# What JetPack 6 has, with the oldest ONNX Runtime that is supported.
OLDEST_PYTHON ?= python3.10
OLDEST_VENV ?= .venv-oldest
OLDEST_PACKAGES = "numpy==1.26.*" "$(if $(filter x86_64,$(shell uname -m)),onnxruntime-gpu,onnxruntime)==1.20.*"

.PHONY: demo test test-oldest board board-image lint format clean

demo: $(VENV)/.runtime
	$(BIN)/subframes demo

# Tests start many processes, which would each compile the source if Python were told to keep no bytecode.
# Many of them mostly wait, so there are more workers than cores.
test: $(VENV)/.development
	$(BIN)/python -m compileall -q base $(FOLDERS) tests/support
	$(BIN)/pytest --numprocesses 3 --dist loadfile

# Training is left out, as it needs torch, which a Jetson does not.
test-oldest: $(OLDEST_VENV)/.development
	$(OLDEST_VENV)/bin/pytest --numprocesses 2 --ignore tests/export $(PYTEST_ARGS)

# It needs a Debian host. Each file of tests has a board of its own, and two boards run at once.
board: board-image
	PYTHONPATH=board $(BIN)/pytest -p emulator --numprocesses 2 --dist loadscope --verbose tests/board \
		--power-cuts $(POWER_CUTS) $(PYTEST_ARGS)

board-image: $(VENV)/.development
	dpkg --status $(BOARD_PACKAGES) >/dev/null 2>&1 || $(if $(filter 0,$(shell id -u)),,sudo) sh -c \
		'apt-get update --quiet=2 && apt-get install --quiet=2 --yes --no-install-recommends $(BOARD_PACKAGES)'
	$(BIN)/python board/image.py

lint: $(VENV)/.development build/src/subframes
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	MYPYPATH=build/src $(BIN)/mypy -p subframes

format: $(VENV)/.development
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

clean:
	rm -rf build dist *.egg-info

$(VENV)/.runtime: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.development: $(VENV)/.runtime
	$(BIN)/python -c "import torch" 2>/dev/null || $(BIN)/pip install --quiet "$(TORCH)"
	$(BIN)/pip install --quiet --editable ".[cluster,train,dev]"
	touch $@

$(OLDEST_VENV)/.development: pyproject.toml
	$(OLDEST_PYTHON) -m venv $(OLDEST_VENV)
	$(OLDEST_VENV)/bin/pip install --quiet --editable ".[cluster,dev]" $(OLDEST_PACKAGES)
	touch $@

# mypy and editors need the folders in the shape in which they are installed.
build/src/subframes: base
	rm -rf $@ && mkdir -p $@
	for path in base/*.py base/py.typed $(FOLDERS); do ln -s ../../../$$path $@/; done
