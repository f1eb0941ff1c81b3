# Meson does the building. Each target first installs the packages that it needs, if any are missing.

PYTHON := /usr/bin/python3
SANITIZE := -Db_sanitize=address,undefined -Db_lundef=false -Doptimization=1 -Dtests=true
export PATH := $(PATH):/usr/sbin:/sbin

.PHONY: all sanitized test demo bench lint format clean
.NOTPARALLEL:

all: packages-build build/build.ninja
	@ninja -C build

sanitized: packages-build packages-unit build/sanitize/build.ninja
	@ninja -C build/sanitize

test: packages-test sanitized
	@$(PYTHON) scripts/run_tests.py build/sanitize

demo: packages-demo all
	@examples/shop/demo build/lateen

bench: packages-bench all
	@ninja -C build bench/lateen-load
	@PYTHONPATH=tests/e2e $(PYTHON) bench/run.py $(BENCH_FLAGS)

lint: packages-lint sanitized
	@scripts/lint build/sanitize

format: packages-format
	@find src tests bench -name '*.[ch]' -exec clang-format -i {} +

clean:
	rm -rf build

packages-%:
	@scripts/install-packages $*

build/build.ninja:
	meson setup build

build/sanitize/build.ninja:
	meson setup build/sanitize $(SANITIZE)
