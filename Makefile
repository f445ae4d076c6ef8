# Pass further arguments with ARGS, as in: make train ARGS="seed=1"
PYTHON ?= python3
BIN := .venv/bin
SCRATCH ?= /tmp/rltrain-platforms
INSTALL := $(BIN)/python -m pip install --disable-pip-version-check -c constraints.txt

# Stamps: each is as old as its last install, so a repeat installs nothing.
CORE := .venv/core.stamp
ALL := .venv/all.stamp
RLTOOLS := .venv/rltools.stamp
OUTSIDE := .venv/outside.stamp

.PHONY: train install test lint keys bench bench-targets bench-pixels scoreboard scoreboard-auto scoreboard-outside scoreboard-constraints check-slurm check-wine check-arm

train: $(CORE)
	$(BIN)/rltrain agent=ddpg env=walker $(ARGS)

install: $(ALL)

# With bytecode, as users run it, or each subprocess would compile the package again.
test: $(ALL)
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -n 2 --dist worksteal $(ARGS)

lint: $(ALL)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

keys: $(CORE)
	$(BIN)/python scripts/manual/keys.py

bench: $(ALL) $(RLTOOLS)
	$(BIN)/python scripts/speed/benchmark.py $(ARGS)

bench-targets: $(ALL)
	$(BIN)/python scripts/speed/targets.py $(ARGS)

bench-pixels: $(OUTSIDE)
	.venv/outside/bin/python scripts/speed/pixels.py $(ARGS)

scoreboard: $(ALL)
	$(BIN)/python scripts/scores/scoreboard.py $(ARGS)

scoreboard-auto: $(ALL)
	$(BIN)/python scripts/scores/scoreboard_auto.py $(ARGS)

scoreboard-outside: $(OUTSIDE)
	.venv/outside/bin/python scripts/scores/scoreboard_outside.py $(ARGS)

scoreboard-constraints: $(OUTSIDE)
	.venv/outside/bin/python scripts/scores/scoreboard_constraints.py $(ARGS)

# Other platforms, from a Debian 12 machine. $(SCRATCH) keeps the downloads.
check-slurm check-wine check-arm: check-%: $(ALL)
	PYTHON=$(BIN)/python scripts/platforms/$*.sh $(SCRATCH)/$* $(ARGS)

# pip, not python: a venv that failed half-way (Debian without python3-venv) already has python.
$(BIN)/pip:
	$(PYTHON) -m venv .venv

# RLtools compiles C++ with the machine's compiler, and cannot share an environment with PyTorch.
$(RLTOOLS): | $(BIN)/pip
	$(PYTHON) -m venv .venv/rltools
	.venv/rltools/bin/pip install --disable-pip-version-check -c constraints.txt "rltools[mkl]==2.2.1" gymnasium
	touch $@

# bullet-safety-gym asks for an old Gymnasium, but runs on ours.
$(OUTSIDE): pyproject.toml constraints.txt scripts/scores/outside_requirements.txt | $(BIN)/pip
	$(PYTHON) -m venv .venv/outside
	.venv/outside/bin/pip install --disable-pip-version-check -c constraints.txt \
		-e ".[atari,mujoco,benchmark]" -r scripts/scores/outside_requirements.txt
	.venv/outside/bin/pip install --disable-pip-version-check --no-deps bullet-safety-gym==1.4.0
	touch $@

$(CORE): pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) -e .
	touch $@

$(ALL): pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) -e ".[all]"
	touch $(CORE) $@
