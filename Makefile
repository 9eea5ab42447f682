PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
OUT := build/demo

.PHONY: demo test lint

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

demo: $(INSTALLED)
	mkdir -p $(OUT)
	$(BIN)/fracdsl analyze bagley_torvik
	$(BIN)/fracdsl solve bagley_torvik --plot $(OUT)/bagley_torvik.png
	$(BIN)/fracdsl compile bagley_torvik -o $(OUT)/bagley_torvik_residual.py
	$(BIN)/fracdsl train bagley_torvik --plot $(OUT)/bagley_torvik_network.png
	$(BIN)/fracdsl analyze alzheimer
	$(BIN)/fracdsl solve alzheimer --plot $(OUT)/alzheimer.png
	$(BIN)/fracdsl compile alzheimer -o $(OUT)/alzheimer_residual.py
	$(BIN)/fracdsl train alzheimer --plot $(OUT)/alzheimer_network.png

# The solver is compiled first, so that the workers do not each compile it. One thread each keeps them off each other.
test: $(INSTALLED)
	$(BIN)/fracdsl solve relaxation --at 1
	OMP_NUM_THREADS=1 $(BIN)/pytest --quiet --numprocesses auto --maxprocesses 4 --dist worksteal

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
