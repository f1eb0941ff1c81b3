"""A hand-over that goes wrong costs no connection, and the states of earlier releases still load."""

import contextlib
import fcntl
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from handover_peer import PIECE_SIZE, Line, Newcomer, hello, socket_path
from harness import PATIENCE, receive_all, stopped, wait_until
from manifests import OUTSIDE, pod, policy, to_ports
from stand_ins import SIOCGSKNS, decode, encode
from streaming import start_echo, streaming
from traffic import abort, accept, assert_reset, assert_talks, connected_pair, port_of

NODE = "node1"
SAVED_STATES = sorted(Path(__file__).with_name("saved_states").glob("*.pb"))
PODS = [pod("client", NODE), pod("server", NODE), pod("outsider", NODE, labels=OUTSIDE)]


@pytest.fixture(scope="module")
def mesh(module_sandbox):
    module_sandbox.up(*PODS, nodes=1)
    return module_sandbox


@pytest.fixture
def traffic(mesh):
    start_echo(server := mesh.pod("server"))
    with streaming(mesh.pod("client"), server.ip, 20):
        yield


@pytest.fixture
def directory(tmp_path_factory):
    """Its name is short enough for a socket."""
    return tmp_path_factory.mktemp("h")


def new_pair(mesh, port=0):
    return connected_pair(mesh.pod("client"), mesh.pod("server"), port=port)


def wait_for_log(mesh, text):
    wait_until(lambda: text in mesh.logs("proxy", NODE), f'"{text}" in the log')


def test_a_taker_that_goes_or_talks_nonsense_at_any_step(mesh, traffic):
    for step in "HWORS":
        for last_words in None, "X":
            with Line.to(socket_path(mesh, NODE)) as line:
                line.take_through(step)
                if last_words:
                    line.send(last_words)
            assert_talks(*new_pair(mesh))
    mesh.restart("proxy")


def test_a_taker_that_says_nothing_keeps_the_next_waiting_only_for_a_while(mesh, traffic):
    with Line.to(socket_path(mesh, NODE)) as line:
        line.assert_ended()
        with Line.to(socket_path(mesh, NODE)) as next_line:
            next_line.take_through("O")
            assert_talks(*new_pair(mesh))  # This one may wait a minute for its certificates.


def test_a_taker_that_hangs_with_the_state_is_too_late_and_holds_no_connection_open(mesh, traffic):
    ended, broken = new_pair(mesh), new_pair(mesh)
    with Line.to(socket_path(mesh, NODE)) as line:
        line.take_through("S")
        line.assert_ended()
        with pytest.raises(BrokenPipeError):
            line.send("T")
        assert_talks(*ended)
        for sender, receiver in ended, reversed(ended):
            sender.shutdown(socket.SHUT_WR)
            assert receive_all(receiver) == b""
        abort(broken[0])
        assert_reset(broken[1])


@pytest.mark.parametrize("relayed", ["HW", "HWO", "HWORS"])
def test_a_real_taker_that_is_killed(mesh, traffic, directory, relayed):
    old = mesh.pid("proxy")
    with Newcomer(mesh, NODE, directory) as new:
        new.relay(relayed[:-1])
        with stopped(new.pid):  # Or it might act on the last message before it dies.
            new.relay(relayed[-1])
            os.kill(new.pid, signal.SIGKILL)
    assert new.rollout.result(PATIENCE).returncode != 0
    assert mesh.pid("proxy") == old
    assert_talks(*new_pair(mesh))


def test_a_real_taker_that_wakes_too_late_sends_nothing_and_tries_again(mesh, traffic, directory):
    with Newcomer(mesh, NODE, directory) as new:
        new.relay("HWOR")
        with stopped(new.pid):
            new.relay("S")
            new.giver.assert_ended()
            new.step_aside()
            assert_talks(*new_pair(mesh))
    assert new.rollout.result(PATIENCE).returncode == 0
    assert mesh.pid("proxy") == new.pid


def test_the_pause_is_reported_from_when_the_giver_stopped(mesh, directory):
    with Newcomer(mesh, NODE, directory) as new:
        new.relay("HWO")
        ready = new.taker.receive("R")
        time.sleep(0.2)  # Traffic still moves.
        began = time.monotonic()
        new.giver.send("R", *ready)
        state = new.giver.receive("S")
        time.sleep(0.2)
        new.taker.send("S", *state)
        new.relay("TV")
        longest = (time.monotonic() - began) * 1000 + 1
        new.relay("C")
    assert new.rollout.result(PATIENCE).returncode == 0
    assert 200 <= mesh.metrics(NODE).total("lateen_handover_pause_milliseconds") <= longest


@contextlib.contextmanager
def passing_newcomer(mesh, directory, **variables):
    with Newcomer(mesh, NODE, directory, **variables) as new:
        try:
            yield new
        finally:
            os.kill(new.pid, signal.SIGKILL)
            new.rollout.result(PATIENCE)


def test_a_taker_that_waits_for_certificates_lets_the_listeners_go_with_the_giver(mesh, directory):
    with passing_newcomer(mesh, directory, CA_ADDRESS="127.0.0.1:1") as new:
        new.relay("HWO")
        new.taker.close()
        wait_for_log(mesh, "pending: hand-over from the old proxy: the other proxy has gone")


def test_a_taker_with_too_few_descriptors_does_not_stop_the_traffic(mesh, directory):
    with passing_newcomer(mesh, directory) as new:
        new.relay("HW")
        offer, fds = new.giver.receive("O")
        new.taker.send("O", offer + encode((3, 2**31)), fds)
        new.taker.assert_ended()
        wait_for_log(mesh, "descriptors to give, and this proxy's limit on open files is")


def test_a_hello_is_one_packet(mesh):
    with Line.to(socket_path(mesh, NODE)) as line:
        with contextlib.suppress(ConnectionError):
            line.send("H", hello() + encode((3, "x" * PIECE_SIZE)))
        line.assert_ended()
    wait_for_log(mesh, "message H is too long")


def test_the_giver_gives_up_its_keys_wherever_in_the_queue_it_finds_them_taken(sandbox):
    sandbox.up(*PODS, nodes=1)
    lost = new_pair(sandbox)
    with Line.to(socket_path(sandbox, NODE)) as line:
        line.take_through("S")
        with stopped(sandbox.pid("proxy")):
            for kind in "XXT":
                line.send(kind)
        wait_for_log(sandbox, "handed over")
    assert_reset(lost[0])


def disagree(new):
    new.taker.receive("H")
    new.giver.send("H", hello(98, 99))
    assert not decode(new.giver.receive("W")[0])[1]
    new.giver.assert_ended()
    new.taker.send("W", encode((2, hello(98, 99))))


def test_with_no_format_in_common_the_new_proxy_stays_unready_and_says_why(mesh, traffic, directory):
    old = mesh.pid("proxy")
    with Newcomer(mesh, NODE, directory) as new:
        disagree(new)
        wait_for_log(mesh, "not ready, pending: hand-over from the old proxy: release scripted knows formats 98 to 99")
        assert not new.rollout.done() and mesh.pid("proxy") == old
        new.step_aside()
    assert new.rollout.result(PATIENCE).returncode == 0


def test_with_no_format_in_common_the_old_proxy_drains_if_that_is_allowed(sandbox, directory):
    sandbox.env["CONNECTION_TERMINATION_DEADLINE"] = "1s"
    sandbox.up(*PODS, nodes=1)
    older = new_pair(sandbox)
    with Newcomer(sandbox, NODE, directory, LATEEN_HANDOVER="or-drain") as new:
        disagree(new)
        assert new.rollout.result(PATIENCE).returncode == 0
    assert sandbox.pid("proxy") == new.pid
    assert_reset(older[0])
    assert_talks(*new_pair(sandbox))


def test_another_user_is_turned_away_even_if_the_mode_lets_it_in(mesh):
    if os.geteuid() != 0:
        pytest.skip("only root can be another user")
    path = socket_path(mesh, NODE)
    assert path.stat().st_mode & 0o777 == 0o600
    with contextlib.ExitStack() as stack, Line(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)) as line:
        path.chmod(0o666)
        stack.callback(path.chmod, 0o600)
        stack.callback(os.close, file := os.open(path, os.O_PATH))
        connect = f"import socket; socket.socket(fileno=0).connect('/proc/self/fd/{file}')"
        subprocess.run([sys.executable, "-IS", "-c", connect], stdin=line.sock, pass_fds=[file], user=65534, check=True)
        with contextlib.suppress(ConnectionError):
            line.send("H", hello())
        line.assert_ended()
    wait_for_log(mesh, "the other end runs as user 65534")


def test_the_giver_serves_again_when_its_successor_goes(mesh):
    def is_ready():
        return mesh.node(NODE).http(15021, "/healthz/ready")[0] == 200

    mesh.restart("proxy")  # A newcomer of another test would listen again where that test told it to.
    old, lost = mesh.pid("proxy"), new_pair(mesh)
    with Line.to(socket_path(mesh, NODE)) as line:
        line.take_through("C")
        assert not is_ready()
    assert_reset(lost[0])
    wait_until(is_ready, "the old proxy to serve again")
    assert mesh.pid("proxy") == old
    assert_talks(*new_pair(mesh))


def save_state(mesh):
    """Of one connection from client to server, and so of both ends of its tunnel, and of one in plaintext."""
    pairs = [new_pair(mesh, 81), connected_pair(mesh.pod("client"), mesh.pod("outsider"))]
    for pair in pairs * 2:
        assert_talks(*pair)
    with Line.to(socket_path(mesh, NODE)) as line:
        return line.take_through("S")[0]


@contextlib.contextmanager
def revived(mesh, directory, state):
    """Gives a real proxy that state with new sockets. Yields the applications' ends: tunnelled, then plaintext."""
    def loopback_pair():
        listener = mesh.node(NODE).listen(ip="127.0.0.1")
        return mesh.node(NODE).connect("127.0.0.1", port_of(listener)), accept(listener)

    def plug(saved_socket, sock):
        fds[decode(saved_socket)[1][0]] = sock.fileno()

    def plug_side(side):
        ours, theirs = loopback_pair()
        stack.enter_context(theirs)
        plug(decode(side)[1][0], theirs)
        return ours

    with contextlib.ExitStack() as stack:
        fields, wire, tunnelled, plaintext = decode(state), loopback_pair(), [], []
        fds = {fields[4][0]: mesh.node(NODE).listen(ip="127.0.0.1").fileno()}
        for saved in map(decode, fields[1]):
            host = mesh.pod(saved[3][0].decode())
            fds[saved[5][0]] = fcntl.ioctl(host.open_socket(), SIOCGSKNS)
            stack.callback(os.close, fds[saved[5][0]])
            fds |= {position: host.listen().fileno() for position in saved[6][0]}
            for tunnel in map(decode, saved[8]):
                plug(tunnel[3][0], wire[bool(tunnel[2])])
                tunnelled += [plug_side(decode(connection)[4][0]) for connection in tunnel[13]]
            plaintext += [plug_side(decode(connection)[side][0]) for connection in saved[9] for side in (4, 5)]
        ordered = [fds[position] for position in range(1, len(fds) + 1)]

        # With no agent, it keeps the saved pods and never becomes ready.
        with passing_newcomer(mesh, directory, INPOD_UDS=directory / "none") as new:
            assert decode(new.taker.receive("H")[0])[1] == [1], "this release must still read version 1"
            new.taker.send("W", encode((1, 1)))
            new.taker.send("O")
            new.taker.receive("R")
            new.taker.send("S", state, ordered)
            new.taker.receive("T")
            new.taker.receive("V")
            new.taker.send("C")
            stack.close()
            yield tunnelled, plaintext


def test_a_state_of_this_release_loads(sandbox, directory):
    """For a new version of the format, copy state.pb from this test's directory to saved_states/."""
    sandbox.up(*PODS, nodes=1)
    (directory / "state.pb").write_bytes(state := save_state(sandbox))
    with revived(sandbox, directory, state) as pairs:
        for pair in pairs:
            assert_talks(*pair)


@pytest.mark.parametrize("path", SAVED_STATES, ids=[path.stem for path in SAVED_STATES])
def test_a_state_of_each_version_loads_and_carries_bytes(mesh, directory, path):
    with revived(mesh, directory, path.read_bytes()) as pairs:
        for pair in pairs:
            assert_talks(*pair)


def test_policy_is_checked_again_on_what_is_handed_over(mesh, directory):
    """The saved connection to port 81 is older than the policy, and no giver has judged it by that."""
    mesh.apply(deny := policy("deny", to_ports(81), action="DENY"))
    try:
        with revived(mesh, directory, SAVED_STATES[0].read_bytes()) as (tunnelled, plaintext):
            for end in tunnelled:
                assert_reset(end)
            assert_talks(*plaintext)
    finally:
        mesh.delete(deny)
