PYTHON ?= python3
VENV ?= .venv
JOBS ?= 2
MODELS ?= build/models
BIN = $(VENV)/bin

.PHONY: demo test lint prove standard fuzz-rules fuzz-graphs fuzz-files benchmark

demo: $(VENV)/.onnxruntime
	mkdir -p build
	$(BIN)/python -m eqsat.demo build/demo.onnx
	$(BIN)/eqsat optimize build/demo.onnx -o build/demo.small.onnx

test: $(VENV)/.test
	$(BIN)/python -m pytest -q -n $(JOBS)

lint: $(VENV)/.test $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Proves the library's rules that have changed, and notes in docs/rules.md how far.
prove: $(VENV)/.prove
	$(BIN)/eqsat rules --prove --jobs $(JOBS) --record eqsat/workbench/proofs/library.json
	$(BIN)/eqsat rules --markdown > docs/rules.md

# The long forms of four tests.
standard: $(VENV)/.test
	EQSAT_ALL_NODE_TESTS=1 $(BIN)/python -m pytest -q -n $(JOBS) tests/formats/onnx/test_standard.py

fuzz-rules: $(VENV)/.test
	$(BIN)/python -m tests.random_graphs.equalities --jobs $(JOBS)

fuzz-graphs: $(VENV)/.test
	$(BIN)/python -m tests.random_graphs --count 20000 --jobs $(JOBS)

fuzz-files: $(VENV)/.test
	$(BIN)/python tests/mutations.py --count 100000 --jobs $(JOBS)

# Downloads or builds 43 models, about 20 GB with their results, and prints the tables of docs/benchmarks.md.
benchmark: $(VENV)/.benchmark
	$(BIN)/python benchmarks/zoo.py $(MODELS)/zoo --tools peers,eqsat
	$(BIN)/python benchmarks/speedups.py $(MODELS)/workloads
	$(BIN)/python benchmarks/peers.py $(MODELS)
	$(BIN)/python benchmarks/formulas.py --no-inductor

# A stamp says that the extra of its name is installed.
$(addprefix $(VENV)/.,onnxruntime test lint prove benchmark): $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q --disable-pip-version-check -e '.[$*]'
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
