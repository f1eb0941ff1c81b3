import pytest

import check_layers


def check(root, source, include):
    for name, text in [("proxy/pod.h", ""), (source, f"/* A module. */\n#include {include}\n")]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return check_layers.main(root)


@pytest.mark.parametrize("source, include", [
    ("cli/proxy.c", '"proxy/pod.h"'),
    ("proxy/path/worker.c", '"proxy/pod.h"'),
    ("control/xds.c", '"translate/workload.h"'),
    ("mesh/codec.c", '"proto/workload.pb-c.h"'),
    ("base/address.c", "<net/if.h>"),
])
def test_includes_that_point_down_pass(tmp_path, source, include):
    assert check(tmp_path, source, include) == 0


@pytest.mark.parametrize("source, include, message", [
    ("base/log.c", '"net/http.h"', "base/log.c:2: base may not include net/http.h"),
    ("agent/pod.c", '"proxy/pod.h"', "agent may not include proxy/pod.h"),
    ("agent/pod.c", "<proxy/pod.h>", "agent may not include proxy/pod.h"),
    ("agent/pod.c", '"agent/../proxy/pod.h"', 'as "layer/module.h"'),
    ("agent/pod.c", '"pod.h"', 'as "layer/module.h"'),
    ("mesh/index.h", '"net/http.h"', "mesh may not include net/http.h"),
    ("kube/store.c", '"translate/workload.h"', "kube may not include"),
    ("extras/thing.c", '"base/log.h"', "is in no layer"),
])
def test_other_includes_fail(tmp_path, capsys, source, include, message):
    assert check(tmp_path, source, include) == 1
    assert message in capsys.readouterr().err


def test_a_wrong_directory_fails(tmp_path):
    assert check_layers.main(tmp_path) == 1
