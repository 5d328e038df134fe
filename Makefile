PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test test-fast lint bench integration install clean

demo: $(READY)
	$(BIN)/racktwin demo

# The engine is compiled first, so that the test workers share the result. Threads would only fight them for the cores.
# Files keep their order, since xdist would leave those with a few long tests for last.
test-fast: ONLY := -q -m "not slow"
test test-fast: $(READY)
	$(BIN)/racktwin check air-12kw > /dev/null
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder $(ONLY)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY)
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/save_state.py
	$(BIN)/python benchmarks/fault_overhead.py
	$(BIN)/python benchmarks/large_cluster.py
	$(BIN)/python benchmarks/reading.py
	$(BIN)/python benchmarks/limits.py
	$(BIN)/python benchmarks/pull.py
	$(BIN)/python benchmarks/service.py
	$(BIN)/python benchmarks/sweep.py

integration: $(READY)
	integration/run

install: $(READY)

$(READY): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

clean:
	rm -rf .venv runs build *.egg-info
