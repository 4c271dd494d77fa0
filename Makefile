# A sourced ROS distribution is built for its own Python. Otherwise take that of .python-version, where it is installed.
PREFERRED_PYTHON := $(if $(ROS_DISTRO),,$(shell command -v python$$(cat .python-version)))
PYTHON ?= $(or $(PREFERRED_PYTHON),python3)
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet

.PHONY: demo test lint

# make demo INPUT=bag-or-directory-or-video [TOPIC=/camera/image_raw]
demo: .venv/installed
	@$(BIN)/python -m superpoint_ros demo $${INPUT:+"$$INPUT"} $${TOPIC:+--topic "$$TOPIC"}

test: .venv/installed-dev
	$(BIN)/python -m pytest -rs --numprocesses 2 --dist loadfile

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Where a ROS distribution is sourced, rclpy comes from it. Elsewhere it comes from wheels, if there are any.
.venv/installed: setup.py config/requirements.txt superpoint_ros/extras.py
	$(PYTHON) -m venv $(if $(ROS_DISTRO),--system-site-packages) .venv
	$(PIP) --editable .
	$(BIN)/python -c "import rclpy" 2>/dev/null || $(PIP) --editable ".[ros]" \
		|| echo "There are no rclpy wheels for this platform and Python: continuing without ROS."
	touch $@

.venv/installed-dev: .venv/installed
	$(PIP) --editable ".[dev,export,models,report]"
	touch $@
