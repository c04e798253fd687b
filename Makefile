PYTHON ?= python3
VENV ?= .venv
# The tests mostly wait for daemons, so more processes than cores is quicker.
JOBS ?= 6
BIN = $(VENV)/bin

.PHONY: demo test lint wheel

demo: $(VENV)/has-package
	$(BIN)/pool run -- sh -c 'echo "Hello from a real HTCondor job, in $$_CONDOR_SLOT."'

test: $(VENV)/has-tools
	scripts/install-test-tools
	$(BIN)/pool runtime path
	$(BIN)/pytest -n $(JOBS) --dist worksteal $(ARGS)

lint: $(VENV)/has-tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

wheel: $(VENV)/has-tools
	PYTHON=$(BIN)/python scripts/check-wheel

# Debian's and Ubuntu's own Python come without the part of venv that installs pip.
$(BIN)/pip:
	$(PYTHON) -m venv $(VENV) || { \
	    $(PYTHON) -m venv --clear --without-pip $(VENV) && \
	    $(PYTHON) -m pip --python $(BIN)/python install --quiet pip; }

$(VENV)/has-package: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	touch $@

$(VENV)/has-tools: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev,examples]'
	touch $@ $(VENV)/has-package
