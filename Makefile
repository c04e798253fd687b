PYTHON ?= python3
VENV ?= .venv
# The tests mostly wait for daemons, so more processes than cores is quicker.
JOBS ?= 8
BIN = $(VENV)/bin

.PHONY: demo test test-tools test-23 test-old-bindings test-conda test-faults lint wheel docs

demo: $(VENV)/has-package
	$(BIN)/pool run -- sh -c 'echo "Hello from a real HTCondor job, in $$_CONDOR_SLOT."'

test: test-tools
	$(BIN)/pytest -n $(JOBS) --dist worksteal $(ARGS)

test-tools: $(VENV)/has-tools
	$(BIN)/pool runtime install
	scripts/install-test-tools $(BIN)/pool

# What depends on the daemons' version, on 23.
ON_23 = tests/jobs $(addprefix tests/control/test_,versions.py durability.py failures.py privacy.py) \
    tests/sites/test_in_any_pool.py tests/sites/test_no_harm.py tests/parts/test_tokens.py
test-23:
	PERSONALPOOL_RUNTIME=23 $(MAKE) test ARGS="$(ON_23) -m 'not slow'"

# What depends on the bindings' version, with the oldest that can be installed beside personalpool.
test-old-bindings: $(VENV)/has-tools
	$(BIN)/pip install --quiet --no-deps --upgrade --target $(VENV)/old-bindings 'htcondor==23.10.*'
	PYTHONPATH=$(abspath $(VENV))/old-bindings $(MAKE) test \
	    ARGS="tests/htcondor/test_activation.py tests/jobs/test_waiting.py tests/jobs/test_submit.py"

# The README, the tutorials and conda's recipe, beside conda-forge's bindings and client tools.
CONDA_HTCONDOR = 24.0 25
test-conda: $(CONDA_HTCONDOR:%=$(VENV)/conda-%/has-tools)
	for version in $(CONDA_HTCONDOR); do \
	    micromamba run --prefix $(abspath $(VENV))/conda-$$version \
	        python -m pytest -n 4 --dist worksteal tests/test_manual.py tests/htcondor/in_conda.py \
	        -k 'README or readme or test_a_tutorial or says[conda] or in_conda' || exit; \
	done

$(VENV)/conda-%/has-tools: pyproject.toml | $(BIN)/pip
	micromamba create --quiet --yes --prefix $(abspath $(@D)) \
	    --override-channels --channel conda-forge htcondor=$* pip
	$(@D)/bin/pip install --quiet --editable . hypothesis pytest pytest-timeout pytest-xdist
	touch $@

test-faults:
	FAULT_ROUNDS=20 $(MAKE) test ARGS=tests/faults/test_faults.py

lint: $(VENV)/has-tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/has-tools
	$(BIN)/mkdocs build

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
