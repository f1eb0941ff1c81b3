"""Each module has a lab of its own, since each leaves other things on the nodes."""

import contextlib

import pytest

from istio import Istio, load_images, path_from
from kube_lab import Lab, running_lab

TEST_TIME_LIMIT = 1800


def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(pytest.mark.timeout(TEST_TIME_LIMIT))


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    if report.when != "teardown" and (istio := item.funcargs.get("istio")):
        istio.lab.complete(report)
        if report.failed:
            report.sections.extend(istio.diagnoses())


@pytest.fixture(scope="module")
def istio():
    """On a lab of two nodes that has the images of both meshes, and nothing installed."""
    programs, charts, ztunnel = map(path_from, ("LATEEN_ISTIO_BIN", "LATEEN_ISTIO_CHARTS", "LATEEN_ZTUNNEL"))
    with running_lab(), contextlib.closing(Lab()) as lab:
        load_images(programs, ztunnel)
        lab.defaults["crds"]["install"] = False
        yield Istio(lab, charts)
        lab.release()
