"""What one caller can take of the control plane."""

import contextlib
import json
import os
import subprocess
from pathlib import Path

import h2.events
import pytest
from grpc import StatusCode

from bare_control import CA_METHOD, NODE_ID, SERVER_NAME, XDS_METHOD, Control, RawClient, Store, running_pod
from harness import wait_until
from manifests import from_accounts, policy
from stand_ins import POLICY, encode

RESOURCE_EXHAUSTED = str(StatusCode.RESOURCE_EXHAUSTED.value[0])


def connect(control):
    return RawClient(control.connect(control.grpc_port, "h2"))


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path / "store")
    store.put(*running_pod("istio-system/proxy", account="lateen-proxy"), *running_pod("cart"))
    return store


def test_one_pod_has_only_so_many_streams(store):
    greedy = store.token("default/cart")
    with Control(store) as control:
        client = connect(control)
        streams = [client.call(XDS_METHOD, greedy) for _ in range(33)]
        client.flush()
        end = client.next_end()
        assert end["grpc-status"] == RESOURCE_EXHAUSTED and "32 open calls for pod default/cart" in end["grpc-message"]
        assert (control.metric("xds_streams"), control.metric("xds_refused_streams_total")) == (32, 1)
        assert control.stream(store.token("istio-system/proxy")).sync()

        client.h2.reset_stream(streams[0])
        client.flush()
        wait_until(lambda: control.metric("xds_streams") == 32, "the stream to end")
        client.call(XDS_METHOD, greedy)
        client.flush()
        wait_until(lambda: control.metric("xds_streams") == 33, "another in its place")


def test_one_pod_has_only_so_many_signing_calls(store):
    greedy = store.token("default/cart")
    with Control(store) as control:
        for client in [connect(control) for _ in range(3)]:
            for _ in range(171):
                client.call(CA_METHOD, greedy)
            client.flush()
        wait_until(lambda: control.metric("certificates_refused_total") == 1, "the 513th to be refused")
        assert "512 open calls for pod default/cart" in control.start_signing(greedy).details()
        assert control.sign(store.token("istio-system/proxy"))


def test_a_connection_has_only_so_many_streams_and_header_bytes(store):
    token = store.token("default/cart")
    with Control(store) as control:
        client = connect(control)
        streams = [client.call(CA_METHOD, token) for _ in range(257)]
        client.flush()
        assert client.next_end().stream_id == streams[-1]

        client = connect(control)
        stream = client.call(CA_METHOD, token, *[(f"filler-{number}", "x" * 1000) for number in range(66)])
        client.flush()
        assert client.next_end().stream_id == stream


def test_only_so_many_calls_wait_to_be_authenticated_and_the_greediest_address_loses(store):
    with Control(store) as control:
        clients = [connect(control) for _ in range(5)]
        bystander = RawClient(control.connect(control.grpc_port, "h2", source="127.0.0.2"))
        wait_until(lambda: control.metric("connections") == 6, "the connections")
        with control.frozen():  # So that they all arrive before the store can answer.
            for client, count in [*((client, 205) for client in clients), (bystander, 1)]:
                for _ in range(count):
                    client.call(CA_METHOD, "x")
                client.flush()
        statuses = [client.next_status() for client in clients for _ in range(205)]
        assert statuses.count(RESOURCE_EXHAUSTED) == 2
        assert bystander.next_status() == str(StatusCode.UNAUTHENTICATED.value[0])
        assert control.sign(store.token("default/cart"))


@pytest.mark.parametrize("ends_its_side", [False, True])
def test_a_proxy_that_reads_nothing_is_dropped(store, ends_its_side):
    store.put(policy("big", from_accounts(*[f"account-{number:0200}" for number in range(1000)])))
    with Control(store, "--stall-timeout=1s") as control:
        client = connect(control)
        request = encode((1, encode((1, NODE_ID))), (2, POLICY))
        client.call(XDS_METHOD, store.token("istio-system/proxy"), message=request, last=ends_its_side)
        client.flush()
        assert isinstance(client.next_end(), h2.events.StreamReset)
        assert (control.metric("xds_streams"), control.metric("xds_stalled_streams_total")) == (0, 1)


def test_the_kernel_holds_little_for_a_proxy_that_offers_large_windows_and_reads_nothing(store):
    accounts = from_accounts(*[f"account-{number:0200}" for number in range(1000)])
    store.put(*[policy(f"big-{number}", accounts) for number in range(20)])
    with Control(store, "--stall-timeout=1s") as control:
        client = connect(control)
        request = encode((1, encode((1, NODE_ID))), (2, POLICY))
        stream = client.call(XDS_METHOD, store.token("istio-system/proxy"), message=request)
        for window in None, stream:
            client.h2.increment_flow_control_window(1 << 30, window)
        client.flush()
        wait_until(lambda: control.metric("xds_stalled_streams_total") == 1, "the stream to stall")
        sockets = subprocess.check_output(["ss", "-Htn", "state", "established", f"sport = :{control.grpc_port}"])
        assert 0 < int(sockets.split()[1]) < 256 << 10


def test_a_proxy_that_has_read_everything_outlasts_the_check_for_a_stall(store):
    with Control(store, "--stall-timeout=2s") as control:
        reader = control.stream(token := store.token("istio-system/proxy"))
        reader.sync()
        store.put(policy("big", from_accounts(*[f"account-{number:0200}" for number in range(1000)])))
        reader.receive()
        stalled = connect(control)  # Its check comes after the reader's.
        stalled.call(XDS_METHOD, token, message=encode((1, encode((1, NODE_ID))), (2, POLICY)), last=False)
        stalled.flush()
        assert isinstance(stalled.next_end(), h2.events.StreamReset)
        assert (control.metric("xds_streams"), control.metric("xds_stalled_streams_total")) == (1, 1)


def test_the_debug_routes_need_a_token_of_the_system_namespace_off_loopback(sandbox):
    def get(path, token=None):
        with contextlib.closing(node.connect(SERVER_NAME, 15014)) as sock, sock.makefile() as response:
            credentials = f"Authorization: Bearer {token}\r\n" if token else ""
            sock.sendall(f"GET {path} HTTP/1.0\r\n{credentials}\r\n".encode())
            head, _, body = response.read().partition("\n\n")
            return int(head.split()[1]), body

    sandbox.up(*running_pod("cart"), *running_pod("istio-system/admin"), nodes=1)
    node, store = sandbox.node("node1"), Store(Path(f"/tmp/lateen-sandbox-{os.geteuid()}-{sandbox.name}/store"))
    for path in "/debug/sync", "/debug/mesh":
        assert get(path)[0] == get(path, "nonsense")[0] == get(path, store.token("istio-system/admin", "api"))[0] == 401
        assert get(path, store.token("default/cart"))[0] == 403
    status, body = get("/debug/sync", store.token("istio-system/admin"))
    assert status == 200 and [proxy["node"] for proxy in json.loads(body)["proxies"]] == ["node1"]
    assert get("/metrics")[0] == 200
