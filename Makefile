# Each target sets up what it needs. PYTHON must be 3.11 or newer.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PEERS := --peer_python=.venv-peers/bin/python

.PHONY: train test test-all test-oldest lint docs docs-serve conformance speed untuned scores offline tf-agents benchmarks

train: $(VENV)/.core
	$(BIN)/tfagents-train --agent=ppo --env=CartPole-v1 --steps=100000 --root_dir=runs/cartpole
	$(BIN)/tfagents-eval --root_dir=runs/cartpole --episodes=20 --json

test: $(VENV)/.dev
	$(BIN)/python -m pytest -n 2 --dist worksteal

# With the slow tests, every notebook and every pair of features. In one run, they would compile
# more code than a process has room for.
test-all: $(VENV)/.dev
	$(BIN)/python -m pytest -n 2 --dist worksteal --slow --ignore=tests/test_conformance.py
	$(BIN)/python -m pytest -n 2 --dist worksteal --slow tests/test_conformance.py

# A short set, on the oldest libraries that setup.py allows.
test-oldest: .venv-oldest/.ready
	.venv-oldest/bin/python -m pytest -n 2 --dist worksteal $$(grep -v '^#' .ci/oldest-tests.txt)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The manual, into site/. A broken link or a name that is gone fails the build.
docs: $(VENV)/.docs
	$(BIN)/mkdocs build

# The same at http://127.0.0.1:8000, since its search needs a server.
docs-serve: $(VENV)/.docs
	$(BIN)/mkdocs serve

# Every combination, where `test-all` covers every pair. It takes hours, and leaves XLA after the
# first cases unless vm.max_map_count is raised.
conformance: $(VENV)/.dev
	$(BIN)/python -m pytest -n auto --full-cross tests/test_conformance.py

speed: $(VENV)/.dev .venv-peers/.ready .venv-rejax/.ready .venv-rltools/.ready
	$(BIN)/python -m benchmarks.speed $(PEERS)

untuned: $(VENV)/.dev .venv-peers/.ready
	$(BIN)/python -m benchmarks.untuned --peer $(PEERS)
	$(BIN)/python -m benchmarks.untuned

scores: $(VENV)/.dev .venv-robotics/.ready
	.venv-robotics/bin/python -m benchmarks.scores --rows=sac_fetch_reach,sac_fetch_reach_without
	$(BIN)/python -m benchmarks.scores

offline: $(VENV)/.dev .venv-d3rlpy/.ready
	$(BIN)/python -m benchmarks.offline

# compat beside the real TF-Agents, which needs Python 3.11: equal losses, and then speed.
tf-agents: $(VENV)/.dev .venv-tf-agents/.ready
	$(BIN)/python -m benchmarks.tf_agents_losses
	$(BIN)/python -m benchmarks.tf_agents_speed

benchmarks: speed untuned scores offline tf-agents
	$(BIN)/python -m benchmarks.poker
	$(BIN)/python -m benchmarks.workers $(PEERS)
	$(BIN)/python -m benchmarks.kills
	$(BIN)/python -m benchmarks.costs
	$(BIN)/python -m benchmarks.search
	$(BIN)/python -m benchmarks.gallery
	$(BIN)/python -m benchmarks.growth
	$(BIN)/python -m benchmarks.off_policy_evaluation
	$(BIN)/python -m benchmarks.loading
	$(BIN)/python -m benchmarks.exports
	$(BIN)/python -m benchmarks.cost_limits
	$(BIN)/python -m benchmarks.job_shop
	$(BIN)/python -m benchmarks.dependent_actions

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: setup.py | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

# uv installs the large sets that CI needs in a quarter of pip's time.
$(BIN)/uv: | $(BIN)/python
	$(BIN)/python -m pip install --quiet uv

$(VENV)/.dev: setup.py | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable ".[dev]"
	touch $@

$(VENV)/.docs: setup.py | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable ".[docs]"
	touch $@

.venv-oldest/.ready: setup.py .ci/oldest-versions.txt | $(BIN)/uv
	$(PYTHON) -m venv .venv-oldest
	$(BIN)/uv pip install --quiet --python .venv-oldest/bin/python \
		--constraint .ci/oldest-versions.txt --editable ".[test,tutorials,video]"
	touch $@

.venv-peers/.ready:
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet torch==2.13.0
	.venv-peers/bin/python -m pip install --quiet stable-baselines3 sb3-contrib sbx-rl \
		"gymnasium[box2d,mujoco]" minigrid
	touch $@

.venv-robotics/.ready: setup.py
	$(PYTHON) -m venv .venv-robotics
	.venv-robotics/bin/python -m pip install --quiet --editable ".[robotics]"
	touch $@

.venv-rejax/.ready:
	$(PYTHON) -m venv .venv-rejax
	.venv-rejax/bin/python -m pip install --quiet rejax==0.1.3
	.venv-rejax/bin/python -m pip install --quiet gymnax==0.0.9
	touch $@

# It compiles itself with g++ when it first runs.
.venv-rltools/.ready:
	$(PYTHON) -m venv .venv-rltools
	.venv-rltools/bin/python -m pip install --quiet "rltools[mkl]==2.2.1" gymnasium setuptools
	touch $@

.venv-d3rlpy/.ready:
	$(PYTHON) -m venv .venv-d3rlpy
	.venv-d3rlpy/bin/python -m pip install --quiet torch==2.13.0
	.venv-d3rlpy/bin/python -m pip install --quiet d3rlpy
	touch $@

.venv-tf-agents/.ready:
	python3.11 -m venv .venv-tf-agents
	.venv-tf-agents/bin/python -m pip install --quiet tf-agents==0.19.0 tensorflow==2.15.1 \
		tf-keras==2.15.1
	touch $@
