PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup

.PHONY: demo quick test lint browser bench example pictures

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

# Small blocks take a third off the file.
example: .venv/model-installed
	$(BIN)/probescope run pipelines/example/example.toml --out build --replace
	rm -f pipelines/example/example.duckdb
	$(BIN)/python -c "import duckdb; duckdb.execute(\"ATTACH 'build/example.duckdb' AS made (READ_ONLY); \
		ATTACH 'pipelines/example/example.duckdb' AS packed (STORAGE_VERSION 'v1.0.0', BLOCK_SIZE 16384); \
		COPY FROM DATABASE made TO packed; DETACH packed\")"

# The guides' pictures. The second audit runs SmolLM2-360M-Instruct for about a minute.
EXAMPLE := pipelines/example/example.duckdb
DRAW := $(BIN)/probescope export --width full
pictures: .venv/model-installed
	rm -rf build/pictures
	$(BIN)/probescope audit --scores examples/scores.csv --out build/pictures
	$(BIN)/probescope export $(EXAMPLE) --probe mean_difference --out build/pictures/cities-probe.safetensors
	$(BIN)/probescope audit build/pictures/cities-probe.safetensors --name probe \
		--model HuggingFaceTB/SmolLM2-360M-Instruct --limit 200 --out build/pictures
	$(DRAW) build/pictures/scores.duckdb --figure audit-ladder --view domain=geography --out build/pictures/scores.svg
	$(DRAW) build/pictures/probe.duckdb --figure audit-ladder --out build/pictures/probe.svg
	$(DRAW) $(EXAMPLE) --figure mcc-by-layer --dataset cities --out build/pictures/texts.svg
	$(DRAW) $(EXAMPLE) --figure published-probes --dataset cities --probe sawmil --out build/pictures/paper.svg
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
