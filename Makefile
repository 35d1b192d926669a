# `make demo` and `make test` install what they need into .venv.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
FOLDERS = cli configs export imaging nodes pipeline systemd
# A range would fetch a CUDA build of several GB even where a CPU build is at hand.
TORCH ?= torch==2.13.0

.PHONY: demo test lint format clean

demo: $(VENV)/.runtime
	$(BIN)/subframes demo

test: $(VENV)/.development
	$(BIN)/pytest --numprocesses 2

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

# mypy and editors need the folders in the shape in which they are installed.
build/src/subframes: base
	rm -rf $@ && mkdir -p $@
	for path in base/*.py base/py.typed $(FOLDERS); do ln -s ../../../$$path $@/; done
