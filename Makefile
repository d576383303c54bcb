PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt
DEMO := service/fwfm/demo

export ORT_DISABLE_TELEMETRY := 1

.PHONY: demo test lint format bench chaos fuzz image demo-bundle constraints

demo: .venv/serving ## Serve the demo model; installs no torch
	$(BIN)/fwfm demo

test: lint ## Lint, then run every test
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/development
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/development
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

bench: .venv/development ## Measure against other servers, and rewrite the figures; needs wrk
	$(BIN)/python -m benchmarks.peers --write
	$(BIN)/python -m benchmarks.catalogue --write

chaos: .venv/development ## The stress scenarios of docs/operations.md; needs haproxy
	PYTHONPATH=tests:. $(BIN)/python -m chaos

fuzz: .venv/development ## Coverage-guided fuzzing of the request decoders
	PYTHONPATH=tests $(BIN)/python tests/server/fuzz.py -max_total_time=120

image: ## Build and run the image without a Docker engine; needs root, buildah and mmdebstrap
	deploy/check-image.sh

demo-bundle: .venv/development ## Make the packaged demo model and its catalogue again
	rm -rf build/demo
	mkdir -p build/demo
	$(BIN)/fwfm simulate --rows 200000 --out build/demo/clicks.csv
	$(BIN)/fwfm train build/demo/clicks.csv --min-count 20 --out build/demo/bundle
	$(BIN)/python -m fwfm_export.demo_ads build/demo/ads.csv
	$(BIN)/fwfm publish build/demo/bundle build/demo/models
	$(BIN)/fwfm catalogue build/demo/models build/demo/ads.csv --key id --bid bid
	rm -rf $(DEMO)
	mv build/demo/bundle $(DEMO)
	mv build/demo/models/catalogue.bin $(DEMO)

constraints: ## Pin the versions that are installed now
	$(BIN)/pip freeze --exclude fwfm --exclude setuptools | sed 's/+cpu$$//' > constraints.txt

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/serving: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) --editable .
	touch $@

.venv/development: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) --editable ".[train,dev]"
	touch $@
