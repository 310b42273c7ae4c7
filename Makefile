# Every target installs what it lacks first (tools/setup). ARGS goes to the program that a target runs.
SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.NOTPARALLEL:
.PHONY: help setup build build-all run test test-full sanitize bench fuzz lint format pack wheel cross web web-demo web-test clean

ENV := . tools/env.sh &&
PYTHON := $(ENV) "$$WARPLOOM_PYTHON"
CMAKE := $(ENV) cmake --log-level=WARNING -DWARPLOOM_TOOLS_PREFIX="$$WARPLOOM_TOOLS/conda"
CONFIGURE := $(CMAKE) --preset default
# pytest's workers must collect the same tests in the same order.
BEFORE_PYTEST := rm -f build/results.json && export PYTHONHASHSEED=0 && $(ENV)
PYTEST := "$$WARPLOOM_PYTHON" -m pytest -q -n auto --timeout=600 --results=build/results.json
CTEST := $(ENV) ctest --test-dir build --output-on-failure

help: ## Show this list
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-10s %s\n", $$1, $$2 }' Makefile

setup: ## Install what building needs
	@tools/setup build

build: setup ## Build the library, build/bin/warploom and the examples
	@[ -f build/build.ninja ] || { $(CONFIGURE) -DWARPLOOM_BUILD_TESTS=OFF > /dev/null; }
	@cmake --build build --target warploom_cli warploom_examples

build-all: ## Also build the Python module and the tests
	@tools/setup test
	@$(CONFIGURE) -DWARPLOOM_BUILD_PYTHON=ON -DPython_EXECUTABLE="$$WARPLOOM_PYTHON" > /dev/null
	@cmake --build --preset default

run: build ## Train a small network on handwritten digits, on the best device
	@$(ENV) build/bin/digits $(ARGS)

test: build-all ## Run the tests: every case on cpu, and a covering sample elsewhere
	@$(CTEST)
	@$(BEFORE_PYTEST) $(PYTEST) $(ARGS)

test-full: build-all ## Run every test on every device
	@$(CTEST)
	@$(BEFORE_PYTEST) tools/in-parts 4 $(PYTEST) --full --dist worksteal --timeout=7200 $(ARGS)

sanitize: ## Run the tests on cpu under AddressSanitizer, UBSan and ThreadSanitizer
	@tools/setup test
	@$(CMAKE) --preset asan -DPython_EXECUTABLE="$$WARPLOOM_PYTHON" > /dev/null && cmake --build --preset asan
	@$(CMAKE) --preset tsan > /dev/null && cmake --build --preset tsan
	@tools/sanitize -n auto $(ARGS)

bench: build-all ## Race the peers, and write build/bench.json
	@$(PYTHON) -m bench --json build/bench.json $(ARGS)

fuzz: build ## Fuzz the file readers under ASan and UBSan, three minutes each
	@tools/setup fuzz
	@tools/fuzz $(ARGS)

lint: build-all ## Check format, includes, types and clang-tidy's rules
	@tools/setup lint
	@tools/lint

format: ## Format the C++ and Python sources
	@tools/setup lint
	@tools/lint --fix

pack: build-all ## Pack the build for a machine with no network
	@tools/pack

wheel: ## Build a manylinux wheel in dist/, for Python 3.12 and later
	@tools/wheel $(ARGS)

cross: ## Build for TARGET=aarch64, windows or macos, and run the C++ tests under qemu or Wine
	@tools/cross "$(TARGET)" $(ARGS)

web: ## Build the WebAssembly package and its demo page into build-web/site
	@tools/setup web
	@tools/web

web-demo: web ## Serve the demo page at http://localhost:8000
	@$(ENV) "$$WARPLOOM_TOOLS/web/bin/python3" -m http.server --bind 127.0.0.1 --directory build-web/site $(ARGS)

web-test: web build-all ## Test the package and the page in headless Chromium, against the native build
	@cmake --build build --target typical_calls
	@export WARPLOOM_SITE=build-web/site && $(PYTHON) -m pytest -q --timeout=600 tests/web $(ARGS)

clean: ## Remove the build
	rm -rf build build-*/ dist
