"""No connection is judged by half of a change. The control plane follows a script, so that it can stop half-way."""

import select
import time

import pytest

from harness import PATIENCE, wait_until
from scripted_mesh import start_hosts
from stand_ins import (ADDRESS, ALLOW, DENY, END, GLOBAL, MORE, NAMESPACE, POLICY, SELECTOR, UNMARKED, Rig,
                       authorization, encode, workload)
from traffic import assert_reset, assert_talks, connected_pair

OPEN, SHUT = 8080, 8081  # Each change below allows the first and denies the second, both before and after.
ISTIOD_WAIT = 0.25
DAMAGED = b"\x0a\x7f"


@pytest.fixture(scope="module")
def hosts(module_sandbox):
    return start_hosts(module_sandbox)


class Scene:
    def __init__(self, rig, hosts):
        self.rig, self.client, self.server = rig, hosts["one"], hosts["server"]
        self.stream = rig.start_up("server")
        assert rig.agent.add("server", self.server) == ""

    def send(self, *responses, mark):
        for response in responses:
            assert self.stream.send(*response, mark=mark) is None

    def begin_with(self, responses):
        """Returns a connection that must outlive the change."""
        self.send(*responses, mark=END)
        self.assert_verdicts()
        return connected_pair(self.client, self.server, port=OPEN)

    def admits(self, port):
        with self.server.listen(port) as listener:
            try:
                client = self.client.connect(self.server.ip, port)
                client.sendall(b"?")
                if select.select([listener, client], [], [], PATIENCE)[0] == [client]:
                    assert_reset(client)
                    return False
            except ConnectionResetError:
                return False
            return listener.accept()[0].recv(1) == b"?"

    def assert_verdicts(self):
        assert (self.admits(OPEN), self.admits(SHUT)) == (True, False)

    def state(self):
        dump = self.rig.dump()
        return dump["policies"], dump["workloads"]


@pytest.fixture
def scene(hosts, tmp_path_factory):
    with Rig(hosts["home"], tmp_path_factory.mktemp("rig"), ENABLE_ORIG_SRC="false") as rig:
        yield Scene(rig, hosts)


def policies(*entries, removed=()):
    return POLICY, {key: content for entry in entries for key, content in entry.items()}, removed


def server_names(*names):
    return ADDRESS, {"server": workload("server", policies=names)}


def deny(name, scope):
    return authorization(name, DENY, scope, SHUT)


def allow(name, scope):
    return authorization(name, ALLOW, scope, OPEN)


ALLOW_NOTHING = authorization("nothing", ALLOW, NAMESPACE)

# The responses that set the scene, and the two halves of a change.
CHANGES = {
    "deny-narrows": ([policies(deny("p", NAMESPACE))], [policies(deny("p", SELECTOR)), server_names("p")]),
    "deny-widens": ([policies(deny("p", SELECTOR)), server_names("p")], [policies(deny("p", GLOBAL)), server_names()]),
    "allow-narrows": ([policies(allow("p", NAMESPACE))], [policies(allow("p", SELECTOR)), server_names("p")]),
    "default-deny-comes-with-an-allow": (
        [policies(deny("d", NAMESPACE))], [policies(ALLOW_NOTHING, allow("p", SELECTOR)), server_names("p")]),
    "default-deny-goes-with-its-allow": (
        [policies(deny("d", NAMESPACE), ALLOW_NOTHING, allow("p", SELECTOR)), server_names("p")],
        [policies(removed=["default/nothing", "default/p"]), server_names()]),
    "policy-is-replaced": (
        [policies(deny("old", SELECTOR)), server_names("old")],
        [policies(deny("new", NAMESPACE), removed=["default/old"]), server_names()]),
    "label-moves-the-pod-to-an-edited-policy": (
        [policies(allow("a", SELECTOR), authorization("b", ALLOW, SELECTOR, SHUT)), server_names("a")],
        [policies(authorization("a", ALLOW, SELECTOR, SHUT), allow("b", SELECTOR)), server_names("b")]),
}


@pytest.mark.parametrize("order", [1, -1], ids=["policies-first", "addresses-first"])
@pytest.mark.parametrize("change", CHANGES)
def test_a_marked_push_takes_effect_whole(scene, change, order):
    start, halves = CHANGES[change]
    pair, before = scene.begin_with(start), scene.state()
    first, second = halves[::order]
    scene.send(first, mark=MORE)
    scene.assert_verdicts()
    scene.send(second, mark=END)
    assert all(now != then for now, then in zip(scene.state(), before))
    scene.assert_verdicts()
    assert_talks(*pair)


@pytest.mark.parametrize("change, order", [("default-deny-comes-with-an-allow", 1), ("deny-narrows", 1),
                                           ("default-deny-goes-with-its-allow", -1), ("deny-widens", -1)])
def test_half_a_change_from_istiod_waits_for_the_other(scene, change, order):
    start, halves = CHANGES[change]
    pair, before = scene.begin_with(start), scene.state()
    first, second = halves[::order]
    began = time.monotonic()
    scene.send(first, mark=UNMARKED)
    verdicts = scene.admits(OPEN), scene.admits(SHUT)
    scene.send(second, mark=UNMARKED)
    if time.monotonic() - began >= ISTIOD_WAIT:
        pytest.skip("this machine was too slow to send the second half in time")
    assert verdicts == (True, False)
    wait_until(lambda: all(now != then for now, then in zip(scene.state(), before)), "the change")
    scene.assert_verdicts()
    assert_talks(*pair)


# What admits a connection, and a change that takes that away.
WITHDRAWALS = {
    **{f"deny-comes-{scope}": ([server_names("p"), policies(deny("p", scope))],
                               policies(authorization("p", DENY, scope, OPEN)))
       for scope in (GLOBAL, NAMESPACE, SELECTOR)},
    "allow-goes": ([policies(ALLOW_NOTHING, allow("p", NAMESPACE))], policies(removed=["default/p"])),
    "allow-narrows": ([policies(ALLOW_NOTHING, allow("p", GLOBAL))], policies(allow("p", SELECTOR))),
    "pod-leaves-its-allow": ([policies(ALLOW_NOTHING, allow("p", SELECTOR)), server_names("p")], server_names()),
}


@pytest.mark.parametrize("change", WITHDRAWALS)
def test_a_change_of_any_scope_reaches_open_connections(scene, change):
    before, withdrawal = WITHDRAWALS[change]
    ends = scene.begin_with(before)
    scene.send(withdrawal, mark=END)
    for end in ends:
        assert_reset(end)


def test_other_news_from_istiod_does_not_wait(scene):
    news = {"new": workload("new", policies=["p"]), "far": workload("far", node="node2")}
    for addresses in news, {"far": workload("far", node="node2", policies=["p"]), "third": workload("third")}:
        scene.send((ADDRESS, addresses), mark=UNMARKED)
        assert addresses.keys() <= {entry["uid"] for entry in scene.rig.dump()["workloads"]}


@pytest.mark.parametrize("mark", [MORE, UNMARKED])
def test_a_half_whose_other_never_comes_takes_effect_in_the_end(scene, mark):
    pair = connected_pair(scene.client, scene.server, port=SHUT)
    scene.send(policies(deny("p", NAMESPACE)), mark=mark)
    assert_reset(pair[0])


def test_a_push_that_is_cut_off_is_dropped_and_the_next_stream_brings_it_whole(scene):
    start, halves = CHANGES["deny-narrows"]
    pair = scene.begin_with(start)
    assert scene.stream.send(*halves[0], version="v2", mark=MORE) is None
    scene.stream.end()
    scene.stream = scene.rig.control.next_stream()
    assert scene.stream.held(POLICY) == {"default/p": b"v1"}
    for half in halves:
        scene.assert_verdicts()
        scene.send(half, mark=END)
    assert [entry["scope"] for entry in scene.rig.dump()["policies"]] == ["WorkloadSelector"]
    assert_talks(*pair)


BAD_RULE = (5, DAMAGED)


@pytest.mark.parametrize("key, content, admitted", [
    ("default/p", DAMAGED, False),
    ("istio-system/p", DAMAGED, False),
    ("other/p", DAMAGED, True),
    ("default/p", encode((3, NAMESPACE), (4, 7)), False),
    ("default/p", encode((3, 7), (4, DENY)), False),
    ("default/p", encode((3, NAMESPACE), (4, ALLOW), BAD_RULE), False),
    ("other/p", encode((3, GLOBAL), (4, DENY), BAD_RULE), False),
    ("default/p", encode((3, SELECTOR), (4, DENY), BAD_RULE), True),
    ("default/p", encode((3, NAMESPACE), (4, DENY), (6, 1), BAD_RULE), True),
], ids=["noise", "noise-in-the-root-namespace", "noise-elsewhere", "action", "scope", "allow", "global",
        "selects-others", "dry-run"])
def test_a_new_policy_that_cannot_be_read_guards_its_scope(scene, key, content, admitted):
    assert scene.stream.send(POLICY, {key: content}).startswith(key)
    assert scene.admits(OPEN) == admitted
    scene.send(policies(removed=[key]), mark=END)
    assert scene.admits(OPEN)


def test_a_policy_that_cannot_be_read_keeps_its_last_good_version(scene):
    scene.send(server_names("p"), mark=END)
    assert scene.stream.send(POLICY, {"default/p": encode((3, SELECTOR), (4, DENY), BAD_RULE)})
    assert not scene.admits(OPEN)
    pair = scene.begin_with([policies(deny("p", SELECTOR))])
    assert scene.stream.send(POLICY, {"default/p": DAMAGED})
    scene.assert_verdicts()
    assert_talks(*pair)
