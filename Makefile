PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
NODE_READY := fixtures/node/node_modules/.ready
CODE := actors crank fixtures protocols tests

.PHONY: demo test check setup node docs lock

demo: setup
	$(BIN)/crank demo

test: check node
	$(BIN)/pytest -n 3 --dist loadfile

check: setup
	$(BIN)/ruff check $(CODE)
	$(BIN)/ruff format --check $(CODE)
	$(BIN)/flake8-async $(ASYNC_RULES) $$(find $(CODE) -name '*.py' -not -path '*/node_modules/*')
	$(BIN)/mypy
	$(BIN)/lint-imports

# The rules on cancellation and blocking calls; the rest are matters of style.
ASYNC_RULES := --enable=ASYNC100,ASYNC101,ASYNC102,ASYNC103,ASYNC104,ASYNC105,ASYNC110,ASYNC111,ASYNC112,ASYNC115,ASYNC116,ASYNC118,ASYNC121,ASYNC122,ASYNC21,ASYNC22,ASYNC25

setup: $(READY) crank/actors crank/protocols

$(READY): pyproject.toml tests/requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement tests/requirements.txt
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@

# mypy, import-linter and editors find crank.actors and crank.protocols through these links.
crank/actors crank/protocols:
	ln -s ../$(@F) $@

# Without Node, the tests that need it skip.
node: $(if $(shell command -v npm),$(NODE_READY))

$(NODE_READY): fixtures/node/package-lock.json
	cd fixtures/node && npm ci --no-audit --no-fund
	touch $@

docs: setup
	$(BIN)/python -m crank.workspace.reference > docs/reference.md

lock:
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--all-extras pyproject.toml tests/requirements.in --output-file tests/requirements.txt
