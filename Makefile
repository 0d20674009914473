# Every target sets up .venv by itself. All it needs is Python 3.11 or later.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo page test lint bench released

demo: .venv/.examples
	$(BIN)/python -m examples.acme.demo

# The review page, on paused threads of the demo's agent.
page: .venv/.examples
	$(BIN)/python -m examples.acme.inbox $(ARGS)

# For example: make test ARGS="-k sqlite". ARGS="-m slow" runs the tests that it leaves out.
test: .venv/.dev
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal -ra -m "not slow" $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# For example: make bench ARGS="--quick runs"
bench: .venv/.dev
	$(BIN)/python -m benchmarks $(ARGS)

# The databases of tests/released. Never for a schema version that has been released.
released: .venv/.dev
	$(BIN)/python -m tests.released

# A stamp for each extra, so that the demo does not wait for the test tools.
.venv/.examples .venv/.dev: .venv/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	@touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "Python 3.11 or later is needed. Name one: make PYTHON=python3.12 ..."; exit 1; }
	$(PYTHON) -m venv .venv
