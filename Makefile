PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup

.PHONY: demo quick test lint browser bench example ignoring pictures

demo: .venv/model-installed
	$(BIN)/probescope demo

# tests/conftest.py says what is slow.
quick: .venv/dev-installed
	HF_HUB_OFFLINE=1 $(PYTEST) -m 'not slow'

test: .venv/dev-installed browser
	$(PYTEST)

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/dev-installed
	$(BIN)/python -m benchmarks $(BENCH)

# It takes hours on a CPU.
EXAMPLE := pipelines/example/example.duckdb
example: .venv/model-installed
	$(BIN)/probescope run pipelines/example/example.toml --out build
	rm -f $(EXAMPLE)
	$(BIN)/python -c "import duckdb, sys; duckdb.execute(sys.stdin.read())" < tools/pack_example.sql

# The example's audited probes, fitted again with two rivals erased, and audited on a copy of it.
ignoring: .venv/model-installed
	$(BIN)/probescope run pipelines/example/ignoring.toml --out build
	cp $(EXAMPLE) build/audited.duckdb
	$(BIN)/probescope export build/ignoring.duckdb --probe sawmil --layer 18 --out build/sawmil.safetensors --replace
	$(BIN)/probescope export build/ignoring.duckdb --probe mean_difference --layer 14 --out build/mean.safetensors --replace
	$(BIN)/probescope audit build/sawmil.safetensors build/audited.duckdb --no-steer
	$(BIN)/probescope audit build/mean.safetensors build/audited.duckdb --no-steer

# The guides' pictures. The second audit runs SmolLM2-360M-Instruct for about a minute.
SMALL := examples/smollm2/small-model.duckdb
DRAW := $(BIN)/probescope export --width full
pictures: .venv/model-installed
	rm -rf build/pictures
	$(BIN)/probescope audit --scores examples/scores.csv --out build/pictures
	$(BIN)/probescope export $(SMALL) --probe mean_difference --out build/pictures/cities-probe.safetensors
	$(BIN)/probescope audit build/pictures/cities-probe.safetensors --name probe \
		--model HuggingFaceTB/SmolLM2-360M-Instruct --limit 200 --out build/pictures
	$(DRAW) build/pictures/scores.duckdb --figure audit-ladder --view domain=geography --out build/pictures/scores.svg
	$(DRAW) build/pictures/probe.duckdb --figure audit-ladder --out build/pictures/probe.svg
	$(DRAW) $(SMALL) --figure mcc-by-layer --dataset cities --out build/pictures/texts.svg
	$(DRAW) $(EXAMPLE) --figure published-probes --dataset trilemma-cities --probe sawmil --out build/pictures/paper.svg
	cp build/pictures/*.svg docs/guides

# A Chromium on PATH, else Playwright's own, else the system's package.
browser: .venv/dev-installed
	@command -v chromium || command -v chromium-browser || $(BIN)/playwright install chromium \
		|| { [ "$$(id -u)" = 0 ] || sudo=sudo; $$sudo apt-get update && $$sudo apt-get install -y chromium; }

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/model-installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing into .venv, which takes a few minutes the first time."
	$(INSTALL) '.[model]'
	@touch $@

.venv/dev-installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing into .venv, which takes a few minutes the first time."
	$(INSTALL) '.[model,datasets,ray,dev]'
	@touch $@ .venv/model-installed
