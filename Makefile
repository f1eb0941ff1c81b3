# Meson does the building. Each target first installs the packages that it needs, if any are missing.

PYTHON := /usr/bin/python3
SANITIZE := -Db_sanitize=address,undefined -Db_lundef=false -Doptimization=1 -Dtests=true
# Each kind of instrumentation brings false warnings of its own.
INSTRUMENT := -Db_lundef=false -Dwerror=false
FUZZ_SECONDS := 300
# End-to-end tests mostly wait, but each worker runs a whole mesh.
IN_PARALLEL = --dist=loadfile -n$(shell cores=$$(nproc); echo $$((cores < 8 ? cores + 1 : 8)))
# The last has the Helm and kubectl that the lab installs, for a machine with none of its own.
export PATH := $(PATH):/usr/sbin:/sbin:$(or $(KUBE_LAB_HOME),/var/cache/kube-lab)/tools/bin

VERSION := $(shell sed -n 's/^appVersion: //p' deploy/chart/Chart.yaml)
PREFIX := /usr/local
ARCHIVE := build/lateen-image.tar
ARCHES := amd64 arm64
NAMESPACE := istio-system
RENDER = helm template lateen deploy/chart --namespace $(NAMESPACE) --no-hooks $(HELM_FLAGS) \
	$(if $(REGISTRY),--set image.repository=$(REGISTRY:/=)/lateen)

.PHONY: all install uninstall deb sanitized test test-cluster test-interop test-release test-packages test-arm64
.PHONY: test-fresh test-threads coverage fuzz demo bench soak image shipped push manifests lint format clean
.NOTPARALLEL:

all: packages-build build/build.ninja
	@ninja -C build

# No path is compiled in, so one build with the prefix / serves for every PREFIX. An earlier log may belong to root.
install: all
	@meson introspect build --buildoptions | grep -qF '"prefix", "value": "/",' || meson configure build --prefix=/
	@rm -f build/meson-logs/install-log.txt
	@meson install -C build --quiet --destdir "$$(realpath -m "$(DESTDIR)$(PREFIX)")"
	@echo "Lateen is installed in $(DESTDIR)$(PREFIX)"

uninstall:
	cd "$(DESTDIR)$(PREFIX)" && rm -rf bin/lateen bin/lateen-cni share/lateen share/doc/lateen share/man/man1/lateen.1 \
		share/man/man1/lateen-*.1 share/bash-completion/completions/lateen share/zsh/site-functions/_lateen

deb: packages-deb all
	@deploy/make-deb $(VERSION) build

sanitized: packages-build packages-unit build/sanitize/build.ninja
	@ninja -C build/sanitize

test: packages-test sanitized
	@$(PYTHON) scripts/run_tests.py build/sanitize $(IN_PARALLEL)

test-cluster: packages-test packages-image packages-push sanitized
	@$(if $(LATEEN_IMAGE),,tests/cluster/lab/kube-lab check && tests/cluster/lab/kube-lab deps)
	@LATEEN_BUILD=build/sanitize $(PYTHON) -m pytest tests/cluster $(PYTEST_FLAGS)

# The optimizer and the hardening flags make another program than the sanitizers do.
test-release: packages-test all
	@ninja -C build bench/lateen-load store-driver store-tool libclock-step.so
	@LATEEN_BUILD=build $(PYTHON) -m pytest $(IN_PARALLEL) $(or $(PYTEST_FLAGS),tests/e2e)

test-packages: packages-test packages-installed deb
	@$(PYTHON) -m pytest tests/packages $(PYTEST_FLAGS)

test-arm64: packages-image
	@tests/unit/run-on-arm64

test-fresh:
	@for suite in bookworm trixie; do for target in demo test; do \
		echo "$$suite: make $$target"; tests/fresh/in-bare-debian $$suite "make $$target" || exit; done; done

test-threads: packages-test build/threads/build.ninja
	@ninja -C build/threads
	@LATEEN_BUILD=build/threads $(PYTHON) -m pytest $(or $(PYTEST_FLAGS),tests/e2e)

coverage: packages-test packages-coverage build/coverage/build.ninja
	@ninja -C build/coverage
	@find build/coverage -name '*.gcda' -delete
	@$(PYTHON) scripts/run_tests.py build/coverage $(IN_PARALLEL)
	@scripts/check-coverage build/coverage

fuzz: packages-fuzz build/fuzz/build.ninja
	@scripts/fuzz build/fuzz $(FUZZ_SECONDS) $(FUZZ_TARGETS)

test-interop: packages-test packages-image sanitized
	@LATEEN_BUILD=build/sanitize $(PYTHON) -m pytest tests/interop $(PYTEST_FLAGS)

demo: packages-demo all
	@examples/shop/demo build/lateen

bench: packages-bench all
	@ninja -C build bench/lateen-load bench/lateen-relay bench/lateen-subscribers store-tool
	@PYTHONPATH=tests/e2e $(PYTHON) bench/run.py $(BENCH_FLAGS)

soak: packages-bench all
	@ninja -C build bench/lateen-load
	@PYTHONPATH=tests/e2e $(PYTHON) bench/soak.py $(if $(MINUTES),--minutes $(MINUTES))

image: packages-image
	@deploy/image/make-archive localhost/lateen:$(VERSION) $(ARCHIVE) $(if $(FROM),--from $(FROM),--compile $(ARCHES))

shipped: packages-image
	@deploy/image/make-runnable build/shipped

push: need-helm need-registry packages-push image
	@deploy/push $(ARCHIVE) $(REGISTRY)

# The CRDs have a file of their own, so that `kubectl delete -f` on the rest deletes no policy.
manifests: need-helm
	@mkdir -p build/manifests
	@objects=$$($(RENDER) --set crds.install=false) && printf '%s\n' "$$objects" >build/manifests/lateen.yaml
	@$(RENDER) --set crds.install=true --show-only templates/crds.yaml >build/manifests/crds.yaml
	@ls build/manifests/*

lint: packages-lint sanitized
	@scripts/lint build/sanitize

format: packages-format
	@find src tests bench -name '*.[ch]' -exec clang-format -i {} +

clean:
	rm -rf build

need-helm:
	@command -v helm >/dev/null || { echo "Helm is not on PATH. The chart needs it." >&2; exit 1; }

need-registry:
	@[ -n "$(REGISTRY)" ] || { echo "Say where to push: make push REGISTRY=HOST/PATH" >&2; exit 2; }

packages-%:
	@scripts/install-packages $*

build/build.ninja:
	meson setup build --prefix=/

build/sanitize/build.ninja:
	meson setup build/sanitize $(SANITIZE)

build/threads/build.ninja:
	meson setup build/threads $(INSTRUMENT) -Doptimization=1 -Db_sanitize=thread -Dtests=true

build/coverage/build.ninja:
	meson setup build/coverage $(INSTRUMENT) -Doptimization=0 -Db_coverage=true -Dc_args=-fprofile-update=atomic -Dtests=true

build/fuzz/build.ninja:
	CC=clang meson setup build/fuzz $(INSTRUMENT) -Doptimization=1 -Db_sanitize=address,undefined \
		-Dc_args=-fsanitize=fuzzer-no-link -Dfuzz=true
