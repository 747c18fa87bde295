# Each target sets up what it needs, in a virtual environment of its own.
# The path of an interpreter, or nothing. Outside this directory, .python-version does not redirect pyenv.
find_python = $(shell cd / && PYENV_VERSION=$(1) python$(or $(1),3) -c 'import sys; print(sys.executable)' 2>/dev/null)
# TensorFlow has no build for Python 3.15.
PYTHON ?= $(or $(call find_python,3.14),$(call find_python,))
VENV ?= .venv
BIN := $(VENV)/bin
BUILD_INPUTS := pyproject.toml setup.py $(wildcard src/ndflow/runtime/*.[ch])

.PHONY: installs platforms wheels tour test install-latest test-latest test-source-tree lint benchmarks conformance sanitize
.PRECIOUS: $(VENV)/installed-%

tour: $(VENV)/installed-examples
	$(BIN)/python examples/tour.py

test: lint
	@$(if $(TENSORFLOW),,echo "Skipping TensorFlow's tests, which need Python 3.14.")
	$(BIN)/pytest -q -n auto --dist worksteal

# The tests of all that depends on the version of Python or NumPy, on the latest of both.
VERSIONED_TESTS := tests/numpy tests/frontend tests/jit tests/semantics tests/transforms/test_conversion.py \
	tests/transforms/test_handlers.py tests/transforms/test_kept_gradients.py tests/test_random_control.py

install-latest:
	$(MAKE) PYTHON="$(or $(call find_python,3.15),python3.15)" VENV=.venv-3.15 .venv-3.15/installed-test TORCH=

# To save time it omits the compiled modes of the table of NumPy's functions, which `make test` runs.
test-latest: install-latest
	.venv-3.15/bin/pytest -q -n auto --dist worksteal $(VERSIONED_TESTS) \
		-k "not (test_table.py and (compiled or ast_front_end))"

# The main job on Python 3.12, which CUDA images ship and which runs ndflow from a source tree only.
test-source-tree:
	PYTHON="$(call find_python,3.12)" tools/check_source_tree.sh

lint: $(VENV)/installed-test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: $(VENV)/installed-benchmarks
	$(BIN)/python -m benchmarks $(SECTIONS)

# Other projects' tests, compiled and compared with Python, with no network. Linux only.
# CPYTHON is a checkout of the interpreter's version. LIBRARIES may add scikit-image and pvlib, whose wheels
# lack their tests, as `skimage=PATH pvlib=PATH`.
OFFLINE ?= unshare --map-root-user --net
HARNESSES ?= $(if $(CPYTHON),cpython) numpy libraries
LIBRARIES ?= statsmodels astropy
arguments_of_cpython = $(CPYTHON)
arguments_of_libraries = $(LIBRARIES)

conformance: $(VENV)/installed-conformance
	@$(if $(CPYTHON),,echo "Skipping CPython's tests: set CPYTHON to the path of a checkout.")
	status=0; $(foreach name,$(HARNESSES),$\
		$(OFFLINE) $(BIN)/python -m conformance $(name) $(arguments_of_$(name)) || status=1;) exit $$status

# Installs the last commit as a wheel, with the lowest versions and from git, and runs the main job in each.
installs:
	PYTHON=$(PYTHON) tools/check_installs.sh

# Builds for Arm and for Windows, and runs the main job and the compiler's tests under qemu and Wine.
platforms:
	PYTHON=$(PYTHON) tools/check_platforms.sh $(PLATFORMS)

# Builds and checks wheels for this operating system, into dist/. On Linux that needs Docker or Podman.
wheels: | $(BIN)/pip
	$(BIN)/pip install --quiet cibuildwheel
	$(BIN)/cibuildwheel --output-dir dist

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# The build of TensorFlow without CUDA has a name of its own, and is published for x86-64 Linux.
# TensorFlow 2.22 needs Python 3.14, and cannot be imported beside NumPy 2.6.
TENSORFLOW ?= $(if $(shell $(BIN)/python -V | grep -F ' 3.14'),$\
	$(if $(filter Linux-x86_64,$(shell uname -s)-$(shell uname -m)),tensorflow-cpu,tensorflow)>=2.22 numpy<2.6)

# On Linux, PyPI's PyTorch is a CUDA build of several gigabytes. `make test TORCH=` skips it and its tests.
TORCH ?= ,torch

$(VENV)/installed-%: $(BUILD_INPUTS) | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$*$(if $(filter test,$*),$(TORCH))]" \
		$(if $(filter test benchmarks,$*),$(TENSORFLOW:%="%"))
	touch $@

# The extension under AddressSanitizer and UndefinedBehaviorSanitizer, built in a copy. Needs GCC.
SANITIZED ?= build/sanitized
SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all
SANITIZED_TESTS ?= tests/runtime tests/faults tests/compiler/passes tests/jit tests/frontend \
	tests/numpy/test_subscripts.py tests/numpy/test_ufunc_calls.py tests/numpy/test_protocols.py
INCLUDES := import numpy, sysconfig; print("-I" + numpy.get_include(), "-I" + sysconfig.get_path("include"))

sanitize: $(VENV)/installed-test
	rm -rf $(SANITIZED)/ndflow
	mkdir -p $(SANITIZED)
	cp -R src/ndflow $(SANITIZED)
	rm -f $(SANITIZED)/ndflow/runtime/*.so
	gcc -shared -fPIC -O1 -g -std=gnu11 $(SANITIZERS) $$($(BIN)/python -c '$(INCLUDES)') \
		src/ndflow/runtime/*.c -o $(SANITIZED)/ndflow/runtime/_native.so -lm -lpthread
	LD_PRELOAD="$$(gcc -print-file-name=libasan.so) $$(gcc -print-file-name=libstdc++.so)" \
		ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 PYTHONMALLOC=malloc \
		PYTHONPATH=$(abspath $(SANITIZED)) $(BIN)/python -m pytest -q --capture=sys $(SANITIZED_TESTS)
