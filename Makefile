# Each target makes the virtual environment and installs what it needs.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Tests start hundreds of processes, each of which would compile nove's source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: train test mock portable slow parity fingerprints vision-fingerprints lint docs bench gpu

train: $(VENV)/train.installed
	$(BIN)/python examples/digits.py

# Any GPU is hidden, because this environment lacks the CUDA libraries. That is `make gpu`'s job.
# The processes fill the cores, so BLAS's and PyTorch's own threads would only spin.
PYTEST := CUDA_VISIBLE_DEVICES= OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -n auto --dist worksteal $(ARGS)

test: $(VENV)/test.installed
	$(PYTEST) --maxprocesses 4 --ignore tests/cuda

# The GPU's tests, with the real CuPy and NVRTC on a mock driver. See docs/contributing.md.
mock: $(VENV)/test.installed $(VENV)/mock-gpu
	OMP_NUM_THREADS=1 $(BIN)/python -m tests.cuda.mock -m pytest -q -n auto --maxprocesses 4 --dist worksteal $(or $(ARGS),tests/cuda)

# CUDA's headers, which must be of NVRTC's release, and the bindings that cuDNN's frontend imports.
# They get a folder of their own, because the frontend would load this cudart in place of the mock's.
$(VENV)/mock-gpu: | $(VENV)/test.installed
ifeq ($(shell uname),Linux)
	$(BIN)/pip install --quiet --no-deps --target $@ "cuda-bindings==13.0.*" \
		"nvidia-cuda-runtime==$$($(BIN)/pip show nvidia-cuda-nvrtc | sed -n 's/^Version: \([0-9]*\.[0-9]*\).*/\1/p').*"
endif

# The ops, layers and optimizers as an install without `fast` computes them.
portable: $(VENV)/test.installed
	NOVE_KERNELS=portable $(PYTEST) --maxprocesses 4 tests/autograd tests/ops tests/nn tests/optim

slow: $(VENV)/test.installed
	$(PYTEST) --maxprocesses 2 -m slow

parity: $(VENV)/parity.installed $(VENV)/torchvision
	NOVE_TEST_TORCHVISION=$(abspath $(VENV)/torchvision) $(PYTEST) --maxprocesses 2 -m parity

# Records PyTorch's results for the cases in the tests' tables, which `make test` compares with.
fingerprints: $(VENV)/parity.installed
	$(BIN)/python -m tests.make_fingerprints

# The same for torchvision.
vision-fingerprints: $(VENV)/parity.installed $(VENV)/torchvision
	PYTHONPATH=$(VENV)/torchvision $(BIN)/python -m tests.vision.make_fingerprints

# It gets a folder of its own, because transformers fails to import beside a torchvision whose
# compiled ops do not fit the installed PyTorch.
$(VENV)/torchvision: | $(BIN)/pip
	$(BIN)/pip install --quiet --no-deps --target $@ torchvision==0.28.0

lint: $(VENV)/test.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The manual and the API reference, as a site in build/docs. A warning is an error.
docs: $(VENV)/docs.installed
	$(BIN)/python -m sphinx --quiet --fail-on-warning --jobs auto docs build/docs

bench: $(VENV)/bench.installed
	$(BIN)/python -m benchmarks.steps $(ARGS)

# Its own environment, because CuPy's builds for CUDA 12 and 13 cannot share one.
GPU_EXTRAS ?= cuda13,cudnn,parity
GPU_VENV := $(VENV)/$(or $(findstring cuda12,$(GPU_EXTRAS)),cuda13)
gpu:
	$(MAKE) VENV=$(GPU_VENV) $(GPU_VENV)/gpu.installed
	$(GPU_VENV)/bin/python -m benchmarks.gpu $(ARGS)

EXTRAS_train := fast,examples
EXTRAS_docs := docs,vision,tensorboard
EXTRAS_test := $(EXTRAS_train),vision,hub,gguf,onnx,parquet,cloud,mpi,grammar,plot,tensorboard,dev,cuda-checks
EXTRAS_parity := $(EXTRAS_test),parity
EXTRAS_bench := $(EXTRAS_parity),bench
EXTRAS_gpu := $(subst cuda-checks,,$(EXTRAS_test))$(GPU_EXTRAS)

# The tests validate cuDNN graphs, which needs none of the frontend's 600 MB of dependencies.
ifeq ($(shell uname),Linux)
AFTER_test := $(BIN)/pip install --quiet --no-deps "nvidia-cudnn-frontend==1.35.1"
endif

$(VENV)/%.installed: setup.cfg | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --editable ".[$(EXTRAS_$*)]"
	$(AFTER_$*)
	@touch $@

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)
