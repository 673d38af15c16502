# Each target first installs what it needs into .venv. ARGS goes to the command: make run ARGS="--port 9000".
# .python-version stays at 3.14 until ONNX Runtime has builds for 3.15, and orjson has them for a glibc before 2.39.
PYTHON := $(shell command -v python$$(cat .python-version) || echo python3)
VENV = .venv
BIN = $(VENV)/bin
INSTALL = $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
# setuptools would warn at length that a folder named barcast could hide the package.
$(VENV)/installed $(VENV)/installed-dev: export PYTHONWARNINGS = ignore:Editable installation

.PHONY: run install test windows lint bench bench-serving gpu-targets model clean

run: install
	$(BIN)/barcast serve $(ARGS)

install: $(VENV)/installed

# The tests start many processes, and under PYTHONDONTWRITEBYTECODE each would compile the source again.
test: $(VENV)/installed-dev
	$(BIN)/python -m compileall -q client kernels model service
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(ARGS)

# The Windows build, under Wine.
windows: $(VENV)/installed-dev
	bash tests/windows/run.sh $(BIN)/python $(ARGS)

# mypy cannot follow the package mapping in pyproject.toml, so it reads a tree of links.
lint: $(VENV)/installed-dev build/stubs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p build/links/barcast
	for part in client kernels model service; do ln -sfn ../../../$$part build/links/barcast/$$part; done
	$(BIN)/mypy -p barcast

bench: $(VENV)/installed-peers
	$(BIN)/python -m benchmarks.speed $(ARGS)

bench-serving: $(VENV)/installed-dev
	$(BIN)/python -m benchmarks.serving $(ARGS)

# Compiles the GPU programs for AMD, Intel and NVIDIA, with no GPU.
gpu-targets: $(VENV)/installed
	$(BIN)/python -m benchmarks.gpu_targets

# Retrains the bundled model, in place, on a folder of history files.
model: install
	$(if $(DATA),,$(error Name a folder of CSV history files: make model DATA=folder))
	$(BIN)/barcast train $(DATA)/*.csv* --scratch --output model/bundled.safetensors $(ARGS)

clean:
	rm -rf $(VENV) build *.egg-info

# mypy takes minutes over single lines with the type stubs of NumPy 2.6, so it is given those of the release before.
build/stubs: | $(VENV)/created
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile --target $@ 'numpy==2.5.5'

$(VENV)/created:
	sh deploy/bootstrap.sh $(PYTHON) $(VENV)
	touch $@

$(VENV)/installed: $(VENV)/created pyproject.toml constraints.txt
	@echo "Installing barcast into $(VENV). The first time takes a minute or two."
	$(INSTALL) --editable .
	touch $@

$(VENV)/installed-dev: $(VENV)/installed
	$(INSTALL) --editable '.[dev]'
	touch $@

$(VENV)/installed-peers: $(VENV)/installed benchmarks/requirements.txt
	$(INSTALL) --requirement benchmarks/requirements.txt
	touch $@
