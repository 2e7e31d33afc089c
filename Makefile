# PYTHON only installs uv. uv then finds or downloads the version in .python-version.
PYTHON ?= python3
BIN := .venv/bin
UV := $(or $(shell command -v uv),.tools/bin/uv)
SPACE := build/space
SPACE_PYTHON ?= 3.12

# $(call install_packages,ENVIRONMENT,ARGUMENTS): PyTorch's own index has the build that suits
# this machine, which is the CPU build without an NVIDIA driver. PyPI has the default build.
install_packages = $(UV) pip install --python $(1) --torch-backend auto $(2) || { \
	echo "Retrying with the default build of torch."; $(UV) pip install --python $(1) $(2); }

.PHONY: run test test-space lint bench gallery

run: .venv/app
	$(BIN)/phd-demo $(ARGS)

test: lint .venv/browser
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal $(ARGS)

# Install the Space's pins as Hugging Face does, and import every uploaded module with them.
test-space: .venv/app
	$(UV) venv --clear --no-project --python $(SPACE_PYTHON) $(SPACE)/venv
	$(BIN)/python tests/space/export_files.py $(SPACE)
	$(call install_packages,$(SPACE)/venv,-r $(SPACE)/app/requirements.txt -r $(SPACE)/platform.txt)
	$(SPACE)/venv/bin/python tests/space/check_app.py $(SPACE)/app

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

bench: .venv/app
	$(BIN)/phd-demo bench

gallery: .venv/app
	$(BIN)/python examples/redraw.py

# Run from / because a pyenv shim fails where .python-version names a version that pyenv lacks.
.tools/bin/uv:
	cd / && $(PYTHON) -m venv --clear "$(CURDIR)/.tools"
	.tools/bin/python -m pip install --quiet uv

.venv/app: requirements.txt pyproject.toml .python-version | $(filter .tools/%,$(UV))
	$(UV) venv --clear .venv
	$(call install_packages,.venv,--compile-bytecode --editable .)
	touch $@

.venv/dev: .venv/app | $(filter .tools/%,$(UV))
	$(UV) pip install --python .venv --compile-bytecode --editable '.[dev]'
	touch $@

.venv/browser: .venv/dev
	command -v chromium || $(BIN)/playwright install --with-deps chromium
	touch $@
