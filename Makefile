# Each target sets up what it needs in $(VENV).
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP ?= $(BIN)/python -m pip
INSTALL := $(PIP) install --quiet --constraint constraints.txt

.PHONY: demo test test-full test-lowest test-newest lint bench keras-releases protos clean

demo: $(VENV)/.product
	$(BIN)/cellmill convert configs/tagger.yaml
	echo "The company opened a new office in London last week ." | $(BIN)/cellmill annotate build/tagger

# Idle BLAS threads would spin on the cores that the other workers need.
PYTEST := OPENBLAS_THREAD_TIMEOUT=16 $(BIN)/python -m pytest -n auto --maxprocesses 4 \
	--dist loadfile --no-loadscope-reorder

test: $(VENV)/.test
	$(PYTEST) -m "not exhaustive" $(ARGS)

test-full: test
	$(PYTEST) -m exhaustive $(ARGS)

# Converts and runs models with the oldest version of each dependency that pyproject.toml allows.
LOWEST := $(VENV)/lowest
test-lowest: $(VENV)/.test
	$(BIN)/python -m pip install --quiet uv
	rm -rf $(LOWEST) && $(PYTHON) -m venv --without-pip $(LOWEST)
	$(BIN)/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct --editable '.[http,s3,serve]'
	$(LOWEST)/bin/python tests/lowest.py $(BIN)/python

# Converts JAX's exports with the newest JAX, which needs a newer Python than the other targets.
NEWEST_PYTHON ?= python3.13
NEWEST := $(VENV)/newest
test-newest: $(BIN)/python
	$(BIN)/python -m pip install --quiet uv
	rm -rf $(NEWEST) && $(NEWEST_PYTHON) -m venv --without-pip $(NEWEST)
	$(BIN)/uv pip install --quiet --python $(NEWEST) --editable . pytest
	$(NEWEST)/bin/python -m pytest -q tests/frontends/stablehlo \
		--ignore tests/frontends/stablehlo/test_saved_modules.py

# The folders install under the name cellmill, so the checkers need to find them under it too.
lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/python protos/generate.py --check
	rm -rf $(VENV)/source && mkdir -p $(VENV)/source/cellmill
	for folder in $(FOLDERS); do ln -s $(CURDIR)/$$folder $(VENV)/source/cellmill/; done
	cd $(VENV)/source && ../bin/lint-imports $(CURDIR)/pyproject.toml --no-cache
	cd $(VENV)/source && ../bin/mypy --strict --config-file $(CURDIR)/pyproject.toml \
		--cache-dir ../mypy-cache $(FOLDERS:%=-p cellmill.%)

FOLDERS := cli serving pipeline stages compat frontends runtime backends bundle specs graph formats protos base

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks $(ARGS)

# Records what each release of Keras gives, which the tests replay. It needs about 25 GB, and
# python3.6, python3.7, python3.8 and python3.11 for the releases of Keras 2.
keras-releases: $(VENV)/.test
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/python tests/frontends/keras/releases/refresh.py build/keras-releases

protos: $(VENV)/.lint
	$(BIN)/python protos/generate.py

clean:
	rm -rf $(VENV) build dist

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.product $(VENV)/.test $(VENV)/.lint: pyproject.toml constraints.txt | $(BIN)/python

$(VENV)/.product:
	$(INSTALL) --editable .
	touch $@

$(VENV)/.test:
	$(INSTALL) --editable '.[test]'
	$(INSTALL) --no-deps tensorflow-serving-api
	touch $@

# The generator is old enough that its code loads on protobuf 6.31. Without --no-deps it would
# also hold protobuf itself back.
$(VENV)/.lint:
	$(INSTALL) --editable '.[lint,serve]'
	$(INSTALL) --no-deps grpcio-tools==1.73.0
	touch $@

$(VENV)/.bench: $(VENV)/.test benchmarks/requirements.txt
	$(INSTALL) --requirement benchmarks/requirements.txt
	$(INSTALL) --no-deps openvino==2026.5.1 nncf==3.4.0  # without their telemetry
	touch $@
