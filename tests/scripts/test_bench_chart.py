from xml.etree import ElementTree

import pytest

from chart import draw


def target(title, median, must, rival="istio"):
    return {"title": title, "rival": rival, "median": median, "min": -1, "max": 9, "must": must, "met": median <= must}


def test_bars_are_as_long_as_their_ratios_and_show_a_miss():
    svg = ElementTree.fromstring(draw([target("CPU <per> GB & more", 0.25, 0.7), target("Tunnels", 2, 1.5),
                                       target("Beside HAProxy", 0.5, 0.65, "haproxy")]))
    short, long = (shape for shape in svg if shape.tag.endswith("rect") and shape.get("class"))
    assert float(long.get("width")) == pytest.approx(8 * float(short.get("width")))
    assert (short.get("class"), long.get("class")) == ("met", "missed")
    assert "CPU <per> GB & more" in svg.itertext()
    assert all(0 <= int(shape.get(end)) <= int(svg.get("width"))
               for shape in svg if shape.tag.endswith("line") for end in ("x1", "x2"))


def test_there_is_no_chart_without_istio():
    assert draw([target("CPU", 0.5, 0.65, "haproxy")]) is None
