"""What `make install` and `make deb` leave works with no checkout."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from harness import ROOT, lateen


@pytest.fixture(params=["installed", "unpacked"])
def prefix(request):
    return request.getfixturevalue(request.param)


def output_of(*argv, **options):
    return subprocess.run(argv, stdout=subprocess.PIPE, text=True, check=True, **options).stdout


def without_checkout(prefix, *argv):
    hide = 'mount -t tmpfs none "$1" && export PATH=$2/bin:$PATH && shift 2 && exec "$@"'
    return output_of("unshare", "--map-root-user", "--mount", "sh", "-c", hide, "sh", ROOT, prefix, *argv, cwd="/")


def test_demo_carries_traffic(prefix):
    assert "payment accepted" in without_checkout(prefix, prefix / "share/lateen/examples/shop/demo")


@pytest.mark.skipif(not shutil.which("helm"), reason="Helm is not on PATH")
def test_both_charts_render_the_same_objects(prefix):
    def objects(*argv):
        documents = yaml.safe_load_all(without_checkout(prefix, "env", "KUBECONFIG=/nonexistent", *argv))
        return sorted((each["kind"], each["metadata"]["name"]) for each in documents if each)

    carried = objects("lateen", "install", "--dry-run")
    assert [kind for kind, _ in carried].count("DaemonSet") == 2
    assert carried == objects("helm", "template", "lateen", prefix / "share/lateen/chart", "--namespace=istio-system",
                              "--no-hooks", "--kube-version=1.34.0", "--set=image.repository=localhost/lateen",
                              "--set=crds.install=true")


def test_man_pages_have_every_command_and_flag(installed):
    def commands(*words):
        text = lateen(*words, "--help", program=installed / "bin/lateen").stdout
        yield words, text
        for name in re.findall(r"^  ([a-z-]+)  ", text.partition("\nCommands:\n")[2].partition("\n\n")[0], re.M):
            yield from commands(*words, name)

    pages = installed / "share/man/man1"
    output_of("mandoc", "-Tlint", "-Wwarning", *pages.iterdir())
    found = dict(commands())
    assert ("sandbox", "up") in found
    for words, text in found.items():
        page = re.sub(".\b", "", output_of("mandoc", "-Tascii", pages / ("-".join(["lateen", *words[:1]]) + ".1")))
        assert " ".join(["lateen", *words]) in page
        assert set(re.findall(r"--[\w-]+", text.partition("\nFlags:\n")[2])) <= set(re.findall(r"--[\w-]+", page))


def test_the_manual_lacks_only_the_source_that_it_links_to(prefix):
    manual = prefix / "share/doc/lateen"
    pages = [*manual.glob("*.md"), *(manual / "docs").rglob("*.md"), manual / "examples/shop/README.md"]
    targets = {page.parent / link for page in pages for link in re.findall(r"\]\(([^):#]+)[#)]", page.read_text())}
    assert len(targets) > 30
    missing = {Path(os.path.relpath(target, manual)).parts[0] for target in targets if not target.exists()}
    assert missing <= {"tests", "proto", ".github", "LICENSE"}  # A package's LICENSE leads into the system.


def test_uninstall_removes_all_that_install_put_there(tmp_path):
    def files():
        return {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*") if not path.is_dir()}

    (tmp_path / "opt/bin").mkdir(parents=True)
    (tmp_path / "opt/bin/other").touch()
    output_of("make", "-C", ROOT, "install", f"DESTDIR={tmp_path}", "PREFIX=/opt")
    assert {"opt/bin/lateen", "opt/bin/lateen-cni", "opt/share/doc/lateen/docs/install.md"} <= files()
    output_of("make", "-C", ROOT, "uninstall", f"DESTDIR={tmp_path}", "PREFIX=/opt")
    assert files() == {"opt/bin/other"}


def test_package_keeps_to_debian_policy(package):
    output_of("lintian", "--fail-on=error,warning", package)


@pytest.mark.parametrize("name", ["lateen", "lateen-cni"])
def test_debug_symbols_are_those_of_the_stripped_program(package, unpacked, tmp_path, name):
    (symbols,) = package.parent.glob("lateen-dbgsym_*")
    output_of("dpkg-deb", "--extract", symbols, tmp_path)
    described = output_of("readelf", "--notes", "--sections", unpacked / "bin" / name)
    assert ".debug_info" not in described
    folder, rest = re.search(r"Build ID: (..)(\w+)", described).groups()
    debug_file = tmp_path / f"usr/lib/debug/.build-id/{folder}/{rest}.debug"
    address = re.search(r"^(\w+) T main$", output_of("nm", debug_file), re.M)[1]
    assert "/main.c:" in output_of("addr2line", "-e", debug_file, address)
