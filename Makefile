# Each target installs its dependencies into .venv.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo serve test benchmark

demo: .venv/installed
	@$(BIN)/python examples/demo.py

serve: .venv/installed
	@$(BIN)/stimlab serve $(ARGS)

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)
	TRITON_INTERPRET=1 $(BIN)/pytest --numprocesses 2 -m triton tests/models tests/service/test_stacked_jobs.py

benchmark: .venv/installed
	$(BIN)/python -m benchmarks.scoring

.venv/installed .venv/installed-dev: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -e '.$(if $(findstring dev,$@),[dev])'
	@touch .venv/installed $@
