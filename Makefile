PYTHON ?= python3
SUITE ?= bookworm
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt
export PATH := $(CURDIR)/$(BIN):$(PATH):$(CURDIR)/.tools/bin:/usr/sbin

.PHONY: demo test lint simulate kills soak fuzz bench bench-peer bench-corrections bench-paths bench-upstreams bench-fleet bench-derive bench-year bench-views bench-wear bench-damage wheel-check bundle vm-test servers clean

demo: .venv/runtime  ## A gateway, a receiver and simulated devices
	@$(BIN)/python -m tests.demo

test: lint servers  ## Everything that must pass
	$(BIN)/pytest -q -n 3

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

fuzz: .tools/fuzz  ## A million inputs for each parser, as in FUZZ_ARGS="json tts --runs 50000"
	PYTHONPATH=.tools/fuzz $(BIN)/python -m tests.fuzz $(FUZZ_ARGS)

simulate: .venv/dev  ## 10,000 simulated power cuts, among all other faults
	$(BIN)/python -m tests.simulation $(SIMULATE_ARGS)

kills: .venv/dev servers  ## 200 real kills of a gateway under load
	$(BIN)/python -m tests.simulation.kills

soak: .venv/dev servers  ## Half an hour of the real daemon, with every actor and random faults
	$(BIN)/python -m tests.simulation.soak --minutes 30

bench: bench-peer bench-corrections bench-paths bench-upstreams bench-fleet bench-derive bench-year bench-views bench-wear bench-damage

bench-peer: .venv/dev servers  ## Workload W beside ThingsBoard's gateway
	$(BIN)/python -m tests.bench $(BENCH_ARGS)

bench-corrections: .venv/dev servers  ## Curation, heartbeats under load, and the commands
	$(BIN)/python -m tests.bench.corrections

bench-paths: .venv/dev servers  ## Every path and profile
	$(BIN)/python -m tests.bench.paths

bench-upstreams: .venv/dev servers  ## Every upstream, at full speed and on a slow link
	$(BIN)/python -m tests.bench.upstreams

bench-fleet: .venv/dev servers  ## Receivers on SQLite and PostgreSQL
	$(BIN)/python -m tests.bench.fleet

bench-derive: .venv/dev servers  ## Workload W with rollups, and late records in a large store
	$(BIN)/python -m tests.bench.derive

bench-year: .venv/dev servers  ## Disk and memory over a simulated year
	$(BIN)/python -m tests.bench.year

bench-views: .venv/dev servers  ## Commands and pages on a store of 5,000,000 records
	$(BIN)/python -m tests.bench.views

bench-wear: .venv/dev servers  ## Bytes written in a day, and memory in a crowd of BLE strangers
	$(BIN)/python -m tests.bench.wear

bench-damage: .venv/dev servers  ## What zeroed pages cost, and salvage of a large store
	$(BIN)/python -m tests.bench.damage

wheel-check: .venv/dev  ## Build the wheel and run it from outside the checkout
	tools/check-wheel

bundle: .venv/dev  ## dist/waystation-bundle, which installs from a USB stick
	$(BIN)/python tools/bundle.py $(BUNDLE_ARGS)

vm-test: bundle .tools/vm/bumble  ## The bundle and the units, with real systemd and BlueZ
	tools/vm-image $(SUITE)
	PYTHONPATH=.tools/vm/bumble $(BIN)/python -m tests.vm $(SUITE)

servers:
	@tools/install mosquitto mosquitto mosquitto_passwd
	@tools/install dbus dbus-daemon
	@tools/install libfaketime faketime
	@tools/install influxdb influxd
	@tools/install postgresql initdb postgres pg_ctl pg_dump psql
	@tools/install chromium chromium

clean:
	rm -rf .venv .tools build dist src/*.egg-info

.venv/runtime: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) --editable .
	@touch $@

.venv/dev: .venv/runtime
	$(PIP) --editable '.[dev]'
	@touch $@

.tools/vm/bumble: | .venv/dev
	$(PIP) --target $@ bumble==0.0.236

.tools/fuzz: | .venv/dev
	$(PIP) --target $@ atheris==3.0.0
