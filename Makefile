# Each target first brings .venv up to date; see tools/bootstrap/.
# Those that run saferes also rebuild what has changed; see tools/extensions/.
# Pass options with ARGS: make test ARGS="-k arena"

RECENT = import sys; sys.exit(sys.version_info < (3, 11))
PYTHON ?= $(shell for name in python3 python python3.14 python3.13 python3.12 python3.11; do \
	$$name -c '$(RECENT)' 2>/dev/null && echo $$name && break; done)
BOOTSTRAP = @$(or $(PYTHON),$(error saferes needs Python 3.11 or newer; name it with PYTHON=path)) \
	-m tools.bootstrap
RUN = .venv/bin/python
OWN_FILES = README.md $(sort $(shell find saferes tests examples docs -name '*.py' -o -name '*.md'))

.PHONY: demo test test-platforms lint bench
.NOTPARALLEL:

demo:
	$(BOOTSTRAP) --build --device
	@$(RUN) examples/search.py buffer kernel release scope session $(ARGS) --in $(OWN_FILES)

test:
	$(BOOTSTRAP) --extras test bench cuda --build --device --compiler
	$(RUN) -m tools.run_tests -q --numprocesses auto --maxprocesses 4 $(ARGS)

# Or only some: make test-platforms PLATFORMS="rusticl wine"
test-platforms:
	$(BOOTSTRAP) --extras test bench cuda --build --compiler
	$(RUN) -m tools.platforms $(PLATFORMS) -- -q $(ARGS)

lint:
	$(BOOTSTRAP) --extras test cuda
	$(RUN) -m ruff check .
	$(RUN) -m ruff format --check .
	$(RUN) -m mypy --strict saferes

bench:
	$(BOOTSTRAP) --extras bench --build --device --compiler
	$(RUN) -m benchmarks $(ARGS)
