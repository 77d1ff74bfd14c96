# With PYTHON=... every target uses that interpreter as it is, and downloads nothing.
# Without it, the first target that needs .venv creates it.
ifeq ($(origin PYTHON),command line)
  INTERPRETER := $(PYTHON)
  installed =
else
  INTERPRETER := .venv/bin/python
  installed = .venv/installed-$(1)
endif
PY = PYTHONPATH="$(CURDIR)/src$${PYTHONPATH:+:$$PYTHONPATH}" $(INTERPRETER)

.PHONY: help quick run test test-dry test-releases test-site lab lint refresh bench gpu

help:
	@echo "make quick          the fast tests and one notebook"
	@echo "make run            execute the notebooks and build the site, under build/"
	@echo "make test           unit tests, and every notebook against its stored outputs"
	@echo "make test-dry       the notebooks, and the tests that need a GPU, on dry GPUs"
	@echo "make test-releases  check a few real old releases (downloads them)"
	@echo "make test-site      try the site in a browser (needs chromium on PATH)"
	@echo "make lab            open the notebooks in JupyterLab"
	@echo "make lint           ruff, mypy and the import layers"
	@echo "make refresh        rewrite the committed notebooks' outputs"
	@echo "make bench          time the kernels against torch"
	@echo "make gpu            all that needs a real GPU, the most valuable first"
	@echo "ARGS=... goes to the command. PYTHON=... uses an existing interpreter."

# The site is built even when a notebook has failed, since it shows where.
run: $(call installed,test)
	@$(PY) -m bugbook run $(ARGS); status=$$?; \
	out=build/run; set -- $(ARGS); for word; do \
	  case $$last in --out) out=$$word;; esac; case $$word in --out=*) out=$${word#*=};; esac; last=$$word; \
	done; \
	if [ $$status -le 1 ]; then $(PY) -m bugbook site --from "$$out" || exit; fi; exit $$status

# Two processes where xdist is installed, but never two on one GPU.
IN_PARALLEL = ! command -v nvidia-smi >/dev/null && $(PY) -c 'import xdist' 2>/dev/null
test: $(call installed,test)
	@if $(IN_PARALLEL); then set -- -n 2 --dist loadscope; fi; $(PY) -m pytest "$$@" $(ARGS)

quick: $(call installed,test)
	@$(MAKE) --no-print-directory test ARGS="tests -q -m 'not slow and not gpu' $(ARGS)"
	@$(MAKE) --no-print-directory run ARGS=ldexp_gradient

test-dry: $(call installed,test)
	@if $(PY) -c 'import xdist' 2>/dev/null; then set -- -n 2 --dist loadscope; fi; \
	$(PY) -m bugbook dry --gpus 2 -- $(INTERPRETER) -m pytest tests -m gpu "$$@" $(ARGS)

test-releases: $(call installed,test)
	$(PY) -m pytest tests/downloads $(ARGS)

test-site: $(call installed,browser)
	$(PY) -m pytest tests/browser $(ARGS)

# It serves the whole checkout, so that links to the docs and the fixes open.
# Its terminals get this interpreter and its bugbook command.
lab: $(call installed,lab)
	PATH="$$($(PY) -c 'import sysconfig; print(sysconfig.get_path("scripts"))'):$$PATH" \
	$(PY) -m jupyterlab --ServerApp.root_dir=. --LabApp.default_url=/lab/tree/notebooks $(ARGS)

lint: $(call installed,lint)
	$(PY) -m ruff check .
	$(PY) -m ruff format --check .
	$(PY) -m mypy
	$(PY) -c "from importlinter.cli import lint_imports_command as lint; lint()"

refresh: $(call installed,test)
	@$(PY) -m bugbook run --update --out build/refresh $(ARGS)

bench: $(call installed,test)
	@$(PY) -m tools.bench $(ARGS)

gpu: $(call installed,test)
	@$(PY) -m tools.gpu $(ARGS)

.venv/bin/pip:
	@python3 -c "import sys; sys.version_info >= (3, 11) or sys.exit('bugbook needs Python 3.11 or newer')"
	python3 -m venv .venv

.venv/installed-%: pyproject.toml | .venv/bin/pip
	@echo "Installing into .venv. On Linux, torch is a download of about 3 GB."
	.venv/bin/python -m pip install --quiet --editable ".[$*]"
	@touch $@
