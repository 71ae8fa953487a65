# Each target sets up what it needs in .venv, and needs only Python 3.15 or later.
#
#   make demo [TICKET="Where is my order?"]     answer a support ticket, and say how to open the admin
#   make test [ARGS="tests/engine -k retry"]    the suite on SQLite, and on PostgreSQL if it is installed
#   make lint                                   ruff, mypy and the import layers
#   make bench [ARGS="chain --rounds 3"]        the benchmarks, beside DBOS and LangGraph; needs PostgreSQL

PYTHON ?= $(firstword $(foreach name,python3 python3.15 python,$(shell \
	$(name) -c 'import sys; sys.exit(sys.version_info < (3, 15))' 2>/dev/null && echo $(name))))
# The tests mostly wait on other processes, so they gain from more workers than cores.
JOBS ?= 3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
PYTEST := $(BIN)/python -m pytest -n $(JOBS) $(ARGS)
ON_POSTGRESQL := $(BIN)/python -m tests.support.postgres $(PYTEST)

# A ticket reaches the demo in the environment, unexpanded, so that neither make nor a shell reads it as code.
override TICKET := $(value TICKET)
export TICKET
MAKEOVERRIDES =
# Tests and benchmarks start many processes, each of which would otherwise compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-postgresql lint bench
.NOTPARALLEL:

demo: $(VENV)/has-package
	@$(BIN)/python manage.py demo

test: $(VENV)/has-test
	DATABASE_URL=sqlite://:memory: $(PYTEST)
	$(ON_POSTGRESQL)

test-postgresql: $(VENV)/has-test
	$(ON_POSTGRESQL)

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/has-bench
	$(BIN)/python -m benchmarks $(ARGS)

$(VENV)/has-package: pyproject.toml
	$(or $(PYTHON),$(error Python 3.15 or later was not found. Install it, or pass PYTHON=/path/to/python)) -m venv $(VENV)
	$(INSTALL) --editable '.[rest]'
	@touch $@

$(VENV)/has-test: $(VENV)/has-package
	$(INSTALL) --editable '.[test]'
	@touch $@

$(VENV)/has-lint: $(VENV)/has-test
	$(INSTALL) --editable '.[lint]'
	@touch $@

$(VENV)/has-bench: $(VENV)/has-package benchmarks/requirements.txt
	$(INSTALL) --editable '.[postgresql]' dj-database-url --requirement benchmarks/requirements.txt
	@touch $@
