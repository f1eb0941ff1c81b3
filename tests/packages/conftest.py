"""These tests take the release build and its Debian package, which `make test-packages` makes first."""

import subprocess

import pytest

from harness import ROOT


@pytest.fixture(scope="session")
def package():
    (path,) = (ROOT / "build").glob("lateen_*.deb")
    return path


@pytest.fixture(scope="session")
def unpacked(package, tmp_path_factory):
    """The package's /usr."""
    root = tmp_path_factory.mktemp("unpacked")
    subprocess.run(["dpkg-deb", "--extract", package, root], check=True)
    return root / "usr"


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """The prefix of a `make install`."""
    prefix = tmp_path_factory.mktemp("installed") / "with a space"
    subprocess.run(["make", "-C", ROOT, "install", f"PREFIX={prefix}"], check=True)
    return prefix
