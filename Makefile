# ONNX Runtime has no build for a later Python.
PYTHON_VERSION := $(shell cat .python-version)
# A version or an interpreter's path. uv finds it, or downloads it if it is not installed.
PYTHON ?= $(PYTHON_VERSION)
UV := .uv/bin/uv
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --quiet --disable-pip-version-check
WEB_UI := backend/billhook/api/static/index.html
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile --durations 12

.PHONY: run test test-all lint format benchmark-tools browser native-tools lock

run: .venv/run.stamp $(WEB_UI)
	$(BIN)/billhook serve $(ARGS)

test: .venv/dev.stamp $(WEB_UI) browser native-tools
	npm test
	$(PYTEST) -m "not training and not slow"

test-all: test .venv/training.stamp
	tests/recipes/install_sparseml.sh
	$(PYTEST) -m "training or slow"

benchmark-tools: .venv/training.stamp
	$(INSTALL) --requirement requirements/benchmarks.txt --constraint requirements/dev.txt

lint: .venv/dev.stamp node_modules/.package-lock.json
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	npm run lint

format: .venv/dev.stamp node_modules/.package-lock.json
	$(BIN)/ruff format
	$(BIN)/ruff check --fix
	npm run format

CAN_USE_APT := [ -e /etc/debian_version ] && [ "$$(id -u)" = 0 ]
APT_INSTALL := apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qq >/dev/null

# The system's Chromium if it is installed or installable, and otherwise Playwright's.
browser: .venv/dev.stamp
	@if command -v chromium || command -v chromium-browser || command -v google-chrome; then :; \
	elif $(CAN_USE_APT) && ! grep -qi ubuntu /etc/os-release; then $(APT_INSTALL) chromium; \
	else $(BIN)/playwright install chromium; fi

# For the tests that call compiled models from C, natively and on emulated Arm.
native-tools:
	@if command -v gcc && command -v qemu-aarch64 && command -v aarch64-linux-gnu-gcc; then :; \
	elif $(CAN_USE_APT); then \
		$(APT_INSTALL) gcc libc6-dev qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross; fi

LOCK := $(UV) pip compile pyproject.toml --quiet --universal --python-version $(PYTHON_VERSION) \
	--upgrade --no-annotate --custom-compile-command "make lock"

lock: $(UV)
	$(LOCK) --extra compile --extra cluster --extra openvino --group dev --output-file requirements/dev.txt
	$(LOCK) --extra compile --constraint requirements/dev.txt --output-file requirements/run.txt

# Run from /, where a version manager does not apply .python-version to python3.
$(UV):
	cd / && python3 -m venv "$(CURDIR)/.uv"
	.uv/bin/pip install --quiet --disable-pip-version-check uv

$(BIN)/pip: | $(UV)
	$(UV) run --no-project --python $(PYTHON) python -m venv .venv

.venv/run.stamp: pyproject.toml requirements/run.txt | $(BIN)/pip
	$(INSTALL) --requirement requirements/run.txt --editable .
	touch $@

.venv/dev.stamp: .venv/run.stamp requirements/dev.txt
	$(INSTALL) --requirement requirements/dev.txt
	touch $@

.venv/training.stamp: .venv/dev.stamp requirements/training.txt
	$(INSTALL) --no-compile --requirement requirements/training.txt --constraint requirements/dev.txt
	touch $@

node_modules/.package-lock.json: package-lock.json
	npm ci --ignore-scripts --no-audit --no-fund

$(WEB_UI): node_modules/.package-lock.json $(shell find frontend -type f -not -path '*/node_modules/*')
	npm run build
