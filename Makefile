# Each command makes its own virtual environment, and installs again when the source has changed.
PYTHON ?= python3
MINUTES ?= 20
SOURCES := pyproject.toml CMakeLists.txt \
	$(shell find src native include cmake -type f -not -name '*.pyc')

.PHONY: demo test bench soak clean

demo: .venv-demo/installed
	.venv-demo/bin/tensormap demo

test: .venv-test/installed
	.venv-test/bin/python -m pytest $(ARGS)

bench: .venv-bench/installed
	.venv-bench/bin/python benchmarks/run.py $(ARGS)

soak: .venv-demo/installed
	.venv-demo/bin/python tests/soak.py --minutes $(MINUTES)

clean:
	rm -rf .venv-* build dist

.venv-test/installed: EXTRAS = [test]
.venv-bench/installed: EXTRAS = [bench]
.venv-%/installed: $(SOURCES)
	test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D)
	@echo "Building tensormap, which takes a minute or two."
	$(@D)/bin/pip install --quiet --disable-pip-version-check '.$(EXTRAS)'
	touch $@
