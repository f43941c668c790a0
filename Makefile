PYTHON ?= python$(shell cat .python-version)
BIN = .venv/bin

.PHONY: book lab test lint bench references headline

book: .venv/installed
	$(BIN)/divlib book $(ARGS)

lab: .venv/installed-lab
	$(BIN)/python -m divlib.book.lab
	$(BIN)/jupyter lab --FileContentsManager.preferred_dir=lab $(ARGS)

# pytest also builds the book with warnings as errors.
test: lint
	$(BIN)/pytest --nbval --nbval-current-env --nbval-sanitize-with tests/references/sanitize.cfg \
		--numprocesses auto --maxprocesses 4 --dist loadfile $(ARGS)

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/installed-bench
	$(BIN)/python -m benchmarks $(ARGS)

references: .venv/installed-test
	$(BIN)/python tests/references/update.py

headline: .venv/installed
	$(BIN)/python tests/references/headline.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@ .venv/installed
