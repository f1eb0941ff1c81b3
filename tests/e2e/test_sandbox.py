"""The `lateen sandbox` commands, and the Kubernetes that the sandbox stands in for."""

import contextlib
import json
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from confinement import assert_roles_are_confined
from harness import LATEEN, LATEEN_CNI, PATIENCE, Sandbox, lateen, wait_until
from manifests import OUTSIDE, deployment, namespace, peer_authentication, pod, policy, service
from traffic import accept, assert_refused, assert_talks, background, connected_pair

NOBODY = 65534

# Serves its pod's name on the port in its argument.
NAME_SERVER = """
import socket, sys
listener = socket.create_server(("", int(sys.argv[1])))
print("listening", flush=True)
while True:
    with listener.accept()[0] as client:
        client.recv(4096)
        client.sendall(b"HTTP/1.0 200 OK\\r\\n\\r\\n" + socket.gethostname().encode())
"""


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def pids_of(status):
    on_nodes = [node[role] for node in status["nodes"] for role in ("agent", "proxy")]
    return [holder["pid"] for holder in (status["supervisor"], status["control"], *on_nodes)]


def start_sleeper(host):
    """Returns the command, and the process ID of the program that it runs."""
    command = host.spawn("sh", "-c", "echo; exec sleep 600", stdout=subprocess.PIPE)
    command.stdout.readline()
    candidates = (int(path.name) for path in Path("/proc").glob("[0-9]*"))
    return command, next(pid for pid in candidates if parent_of(pid) == command.pid)


def parent_of(pid):
    with contextlib.suppress(OSError):
        return int(Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[1])


def assert_pods_talk(sandbox, client="client", server="server"):
    assert_talks(*connected_pair(sandbox.pod(client), sandbox.pod(server)))


@pytest.fixture(scope="module")
def cluster(module_sandbox):
    web, peers, both = service("web", 80, 8080), service("peers", 80, app="web"), service("both", 80, 8080, app="web")
    web["spec"]["ports"] = [{"name": "tcp", "port": 80, "targetPort": 8080},
                            {"name": "udp", "port": 80, "targetPort": 8080, "protocol": "UDP"}]
    peers["spec"]["clusterIP"] = "None"
    both["spec"]["ipFamilyPolicy"] = "RequireDualStack"
    on_host = pod("on-host", node="node2")
    on_host["spec"]["hostNetwork"] = True
    module_sandbox.up(
        pod("client", node="node1"), pod("server", node="node2"), pod("outsider", node="node1", labels=OUTSIDE),
        deployment("web", 2, labels=OUTSIDE), web, peers, both, service("unserved", 80), on_host,
        namespace("plain", meshed=False), pod("plain/neighbour"), service("plain/lone", 80), dual_stack=True)
    return module_sandbox


def test_status(cluster):
    status = cluster.status()
    assert [node["name"] for node in status["nodes"]] == ["node1", "node2"]
    assert {os.readlink(f"/proc/{pid}/exe") for pid in pids_of(status)} == {str(LATEEN)}
    assert Path(f"/proc/{cluster.pid('proxy', 'node2')}/cmdline").read_text().split("\0")[1:3] == ["proxy", "ztunnel"]
    assert {entry["name"] for entry in status["pods"] if entry["meshed"]} == {"client", "server"}
    assert status["pods"][0] == {"namespace": "default", "name": "client", "node": "node1", "serviceAccount": "client",
                                 "ips": ["10.244.1.2", "fd00:10:244:1::2"], "meshed": True}
    assert {replica.node for replica in cluster.pods("web")} == {"node1", "node2"}
    rows = [line.split() for line in cluster.lateen("sandbox", "status").stdout.splitlines()]
    assert ["default", "client", "node1", "10.244.1.2,fd00:10:244:1::2", "client", "yes"] in rows


def test_roles_are_confined(cluster):
    assert_roles_are_confined(cluster.status())


def test_exec_passes_streams_status_and_surroundings(cluster, tmp_path):
    script = "cat; pwd; hostname; echo $http_proxy complaint >&2; exit 7"
    result = lateen("sandbox", "exec", "default/web", "--", "sh", "-c", script, input="input\n", cwd=tmp_path,
                    env=dict(cluster.env, http_proxy="unreachable"), check=False)
    assert (result.returncode, result.stderr) == (7, "complaint\n")
    assert result.stdout.splitlines() == ["input", str(tmp_path), cluster.pod("web").name]
    assert cluster.exec("client", "no-such-program", check=False).returncode == 127


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGUSR1, signal.SIGKILL])
def test_exec_passes_signals(cluster, signal_number):
    command, program = start_sleeper(cluster.pod("client"))
    command.send_signal(signal_number)
    assert command.wait(PATIENCE) == -signal_number
    wait_until(lambda: not is_alive(program), "the program to end")


def test_exec_lets_the_program_handle_a_signal(cluster):
    command = cluster.spawn("client", "sh", "-c", "trap 'exit 9' TERM; echo; while :; do sleep 0.05; done",
                            stdout=subprocess.PIPE)
    command.stdout.readline()
    command.terminate()
    assert command.wait(PATIENCE) == 9


def test_exec_runs_an_interactive_shell(cluster):
    keyboard, terminal = os.openpty()
    with open(keyboard, "wb", buffering=0) as keys, open(terminal, "rb") as screen:
        keys.write(b"exit 5\n")
        command = ["setsid", "--ctty", "--wait", LATEEN, "sandbox", "exec", "client", "--", "sh"]
        shell = subprocess.run(command, stdin=screen, stdout=screen, stderr=screen, env=cluster.env, timeout=PATIENCE)
    assert shell.returncode == 5


@pytest.mark.parametrize("words, status, message", [
    ("exec default/nobody -- true", 1, "there is no pod or workload default/nobody"),
    ("exec --node node9 -- true", 1, "the sandbox has node1 to node2"),
    ("exec default/client", 2, "expected a program"),
    ("exec -- true", 2, "expected either"),
    ("restart proxy --node node9", 1, "there is no node node9"),
    ("restart kubelet", 2, "expected control, agent or proxy"),
    ("logs proxy --node node9", 1, "node9"),
    ("apply", 2, "expected -f"),
    ("apply -f /no/such/file.yaml", 2, "/no/such/file.yaml"),
    ("apply -f /dev/null", 2, "no objects found"),
    ("status -o xml", 2, "text or json"),
    ("up", 1, "already running"),
    ("up --nodes 0", 2, "from 1 to 32"),
    ("up --proxy /no/such/binary", 2, "/no/such/binary"),
])
def test_misuse_is_explained_and_harmless(cluster, words, status, message):
    before = cluster.status()
    result = cluster.lateen("sandbox", *words.split(), check=False)
    assert result.returncode == status and message in result.stderr
    assert cluster.status() == before


def test_names_outside_the_mesh(cluster):
    outsider = cluster.pod("outsider")
    assert outsider.resolve("web") == cluster.pod("client").resolve("web.default.svc.cluster.local")
    assert outsider.resolve("lone.plain") == cluster.pod("plain/neighbour").resolve("lone")
    assert set(outsider.resolve("peers")) == {replica.ip for replica in cluster.pods("web")}
    with pytest.raises(OSError, match="not known"):
        outsider.resolve("lone")
    over_tcp = outsider.exec("env", "RES_OPTIONS=use-vc", "getent", "ahostsv4", "web").stdout
    assert over_tcp.split()[0] == outsider.resolve("web")[0]


@pytest.mark.parametrize("client", ["outsider", "web"])
@pytest.mark.parametrize("family, wildcard", [(socket.AF_INET, "0.0.0.0"), (socket.AF_INET6, "::")])
def test_a_service_ip_reaches_every_endpoint_from_outside_the_mesh(cluster, client, family, wildcard):
    listeners = [replica.listen(8080, wildcard) for replica in cluster.pods("web")]
    (ip,) = cluster.pod(client).resolve("both", family)
    reached = set()
    for _ in range(40):
        with cluster.pod(client).connect(ip, 80), accept(*listeners) as server:
            reached.add(server.getsockname()[0])
    assert reached == {replica.ips[family == socket.AF_INET6] for replica in cluster.pods("web")}


def test_a_service_ip_carries_udp(cluster):
    servers = [replica.open_socket(kind=socket.SOCK_DGRAM) for replica in cluster.pods("web")]
    for server in servers:
        server.bind(("", 8080))
    client = cluster.pod("client").open_socket(kind=socket.SOCK_DGRAM)
    client.sendto(b"ping", (cluster.pod("client").resolve("web")[0], 80))
    assert select.select(servers, [], [], PATIENCE)[0][0].recv(16) == b"ping"


@pytest.mark.parametrize("host, port", [("unserved", 80), ("web", 81), ("10.244.2.200", 80)])
def test_what_leads_nowhere_is_refused(cluster, host, port):
    with pytest.raises(ConnectionRefusedError):
        cluster.pod("outsider").connect(host, port)


def test_the_sandbox_has_a_network_of_its_own(cluster):
    with socket.create_server(("127.0.0.1", 0)) as listener, pytest.raises(ConnectionRefusedError):
        cluster.node("node1").connect(*listener.getsockname())
    router = Path(f"/proc/{cluster.status()['supervisor']['pid']}/net")
    assert {line.split()[0] for line in (router / "route").read_text().splitlines()[1:]} == {"node1", "node2"}


def test_a_host_network_pod_shares_its_node(cluster):
    listener = cluster.pod("on-host").listen()
    assert cluster.pod("on-host").ip == "172.18.0.2"
    assert_talks(cluster.node("node2").connect("127.0.0.1", listener.getsockname()[1]), accept(listener))


def test_a_node_reaches_its_own_proxy(cluster):
    assert cluster.node("node1").http(15021, "/healthz/ready") == (200, "ready\n")
    for node, local_pod in ("node1", "client"), ("node2", "server"):
        dump = json.loads(cluster.node(node).http(15000, "/config_dump")[1])
        assert [entry["info"]["name"] for entry in dump["workloadState"].values()] == [local_pod]


def test_logs(cluster):
    first, second = cluster.logs("agent", "node1"), cluster.logs("agent", "node2")
    assert "client" in first and "client" not in second
    assert cluster.logs("agent") == first + second
    assert cluster.logs("control") and "is ready" in cluster.logs("supervisor")


@pytest.mark.parametrize("broken, message", [
    ("kind: [", "broken.yaml:"),
    (json.dumps(policy("typo", {"frm": []})), "frm"),
    ("apiVersion: v1\nkind: Pod\nmetadata: {name: far}\nspec:\n  containers: [{name: a, image: a}]\n  nodeName: node3",
     "broken.yaml:6: Pod default/far: spec.nodeName: there is no node node3"),
])
def test_a_broken_apply_changes_nothing(cluster, tmp_path, broken, message):
    (tmp_path / "broken.yaml").write_text(broken)
    before = cluster.status()
    result = cluster.apply(policy("nobody"), pod("extra"), tmp_path / "broken.yaml", check=False)
    assert result.returncode == 2 and message in result.stderr
    cluster.apply(pod("client", node="node1"))  # Would bring along whatever had been kept.
    assert cluster.status() == before
    assert_pods_talk(cluster)


def test_apply_and_delete_return_once_they_are_in_force(cluster):
    client, server = cluster.pod("client"), cluster.pod("server")
    listener = server.listen(80)
    for _ in range(5):
        cluster.apply(policy("nobody"))
        assert_refused(client, server.ip, 80)
        cluster.delete(policy("nobody"))
        assert_talks(client.connect(server.ip, 80), accept(listener))
    result = cluster.delete(policy("nobody"), check=False)
    assert result.returncode == 1 and "AuthorizationPolicy default/nobody was not found" in result.stderr


def test_apply_waits_for_a_proxy_that_has_not_acknowledged(cluster):
    proxy = cluster.pid("proxy", "node2")
    os.kill(proxy, signal.SIGSTOP)
    try:
        applying = background(cluster.apply, pod("late/comer", node="node1"))
        wait_until(lambda: any(entry["name"] == "comer" and entry["ips"] for entry in cluster.status()["pods"]))
        with pytest.raises(TimeoutError):
            applying.result(0.3)
    finally:
        os.kill(proxy, signal.SIGCONT)
    applying.result(PATIENCE)
    cluster.delete(namespace("late"))


def test_a_pod_has_no_address_until_the_plugin_has_returned(cluster):
    agent = cluster.pid("agent", "node1")
    os.kill(agent, signal.SIGSTOP)
    try:
        applying = background(cluster.apply, pod("held/back", node="node1"))
        entry = wait_until(lambda: next((one for one in cluster.status()["pods"] if one["name"] == "back"), None))
        assert entry["ips"] == [] and not entry["meshed"]
        assert "has not started" in cluster.lateen("sandbox", "exec", "held/back", "--", "true", check=False).stderr
        assert "held" not in cluster.lateen("get", "workloads", "--sandbox").stdout
    finally:
        os.kill(agent, signal.SIGCONT)
    applying.result(PATIENCE)
    assert_pods_talk(cluster, "held/back")
    cluster.delete(namespace("held"))


def test_pods_follow_their_manifests(cluster):
    def pods():
        return {entry["name"]: entry for entry in cluster.status()["pods"] if entry["namespace"] == "team"}

    cluster.apply(namespace("team", meshed=False), deployment("team/app", 2))
    first = pods()
    cluster.apply(namespace("team"), deployment("team/app", 3))
    assert len(pods()) == 3 and all(pods()[name] == {**first[name], "meshed": True} for name in first)
    assert_pods_talk(cluster, "team/app")

    command, _ = start_sleeper(cluster.pod("team/app"))
    cluster.apply(namespace("team", meshed=False), deployment("team/app", 1, account="other"))
    (replacement,) = pods().values()
    assert replacement["name"] not in first and not replacement["meshed"]
    assert command.wait(PATIENCE) == -signal.SIGKILL

    cluster.delete(namespace("team"))
    assert not pods()
    with pytest.raises(ConnectionRefusedError):
        cluster.pod("outsider").connect(replacement["ips"][0], 80)


@pytest.mark.parametrize("role", ["control", "agent", "proxy"])
def test_a_role_that_dies_comes_back(cluster, role):
    old = cluster.pid(role)
    os.kill(old, signal.SIGKILL)
    wait_until(lambda: set(pids := pids_of(cluster.status())).isdisjoint({old, None}) and pids, f"a new {role}")
    cluster.apply(pod("after/crash", node="node1"))
    assert_pods_talk(cluster, "after/crash")
    assert_pods_talk(cluster)
    cluster.delete(namespace("after"))


@pytest.fixture
def copied_build():
    """The binaries, where any user can run them."""
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o755)
        for binary in LATEEN, LATEEN_CNI:
            shutil.copy(binary, directory)
        yield Path(directory)


def test_restart_brings_in_the_calling_binary(copied_build, sandbox):
    sandbox.up(pod("client", node="node1"), pod("server", node="node2"))

    def restart(*words):
        before = set(pids_of(sandbox.status()))
        subprocess.run([copied_build / "lateen", "sandbox", "restart", *words], env=sandbox.env, check=True)
        after = set(pids_of(sandbox.status()))
        assert not any(is_alive(pid) for pid in before - after)
        assert {os.readlink(f"/proc/{pid}/exe") for pid in after - before} == {str(copied_build / "lateen")}
        return after - before

    ends = connected_pair(sandbox.pod("client"), sandbox.pod("server"))
    assert restart("control") == {sandbox.pid("control")}
    assert restart("agent") == {sandbox.pid("agent", "node1"), sandbox.pid("agent", "node2")}
    assert_talks(*ends)
    sandbox.release()
    ends[1].close()
    assert restart("proxy", "--node", "node2") == {sandbox.pid("proxy", "node2")}
    assert_pods_talk(sandbox)
    assert sandbox.node("node2").http(15021, "/healthz/ready")[0] == 200


def test_a_proxy_that_cannot_start_is_reported_with_its_log(cluster, sandbox, tmp_path):
    broken = tmp_path / "proxy"
    broken.write_text('#!/bin/sh\necho "no $2 on $NODE_NAME"\nexit 3\n')
    broken.chmod(0o755)
    before = cluster.status()
    for result in (cluster.lateen("sandbox", "restart", "proxy", "--proxy", broken, check=False),
                   sandbox.up(nodes=1, proxy=broken, check=False)):
        assert result.returncode == 1
        assert "exited with status 3" in result.stderr and "no ztunnel on node1" in result.stderr
    assert cluster.status() == before
    assert "is not running" in sandbox.lateen("sandbox", "status", check=False).stderr


def test_two_sandboxes_do_not_meet(cluster, sandbox):
    sandbox.up(pod("client", node="node1"), pod("server", node="node2"), policy("nobody"))
    assert sandbox.pod("client").ip == cluster.pod("client").ip
    sandbox.pod("server").listen(80)
    assert_refused(sandbox.pod("client"), sandbox.pod("server").ip, 80)
    assert_pods_talk(cluster)
    sandbox.down()
    assert_pods_talk(cluster)


@pytest.mark.parametrize("crash", [False, True])
def test_down_leaves_nothing(sandbox, crash):
    sandbox.up(pod("client"), nodes=1)
    status = sandbox.status()
    command, program = start_sleeper(sandbox.pod("client"))
    if crash:
        os.kill(status["supervisor"]["pid"], signal.SIGKILL)
        command.wait(PATIENCE)
        assert "is ready" in sandbox.logs("supervisor")
    sandbox.lateen("sandbox", "down")
    assert not any(is_alive(pid) for pid in [program, *pids_of(status)])
    assert not Path(status["directory"]).exists()
    assert status["directory"] not in Path("/proc/self/mountinfo").read_text()
    result = sandbox.lateen("sandbox", "status", check=False)
    assert result.returncode == 1 and "lateen sandbox up" in result.stderr


def test_up_after_a_crash_starts_afresh(sandbox):
    sandbox.up(pod("old"), nodes=1)
    os.kill(supervisor := sandbox.status()["supervisor"]["pid"], signal.SIGKILL)
    wait_until(lambda: not is_alive(supervisor), "the supervisor to end")
    sandbox.up(pod("new"), nodes=1)
    assert [one.name for one in sandbox.pods()] == ["new"]


def test_a_refused_up_leaves_nothing(sandbox):
    result = sandbox.up(pod("far", node="node2"), nodes=1, check=False)
    assert result.returncode == 2 and "--nodes" in result.stderr
    assert not list(Path("/tmp").glob(f"*{sandbox.name}"))


def test_a_directory_that_others_could_have_made_is_not_used():
    stranger = Sandbox()
    with tempfile.TemporaryDirectory() as target:
        (kept := Path(target, "kept")).touch()
        (link := Path(f"/tmp/lateen-sandbox-{os.geteuid()}-{stranger.name}")).symlink_to(target)
        try:
            for command in "up", "down":
                assert "not a private directory" in stranger.lateen("sandbox", command, check=False).stderr
        finally:
            link.unlink()
        assert kept.exists()


def test_an_unprivileged_user(copied_build):
    """When the suite runs as root, this is its one visit to a user namespace."""
    if b"libtsan" in LATEEN.read_bytes():
        pytest.skip("ThreadSanitizer starts a thread, and then the kernel refuses a user namespace")
    user = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}
    (reports := copied_build / "reports").mkdir()
    reports.chmod(0o777)
    env = dict(Sandbox().env, ASAN_OPTIONS=f"log_path={reports}/report", PATH="/usr/bin:/bin")
    options = dict(env=env, cwd="/", text=True, stdout=subprocess.PIPE, **user)

    def run(*words, **more):
        return subprocess.run([copied_build / "lateen", "sandbox", *words], check=True, **options, **more).stdout

    objects = [pod("client", node="node1"), pod("server", node="node2"), service("server", 80)]
    run("up", "-f", "-", input=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
    try:
        status = json.loads(run("status", "-o", "json"))
        assert [entry["meshed"] for entry in status["pods"]] == [True, True]
        assert_roles_are_confined(status)
        server = subprocess.Popen([copied_build / "lateen", "sandbox", "exec", "default/server", "--", "python3", "-c",
                                   NAME_SERVER, "80"], **options)
        server.stdout.readline()
        run("restart", "agent")
        assert run("exec", "default/client", "--", "curl", "-sS", "-m", "20", "http://server") == "server"
        wait_until(lambda: "ns/default/sa/client" in run("logs", "proxy", "--node", "node2"), "the access log")
    finally:
        run("down")
    assert server.communicate(timeout=PATIENCE)[0] == ""
    assert not any(is_alive(pid) for pid in pids_of(status)) and not Path(status["directory"]).exists()
    assert [path.read_text() for path in reports.iterdir()] == []


def test_a_limit_on_namespaces_is_named_with_its_remedy(sandbox):
    """The limit is that of a user namespace made for this test."""
    script = 'echo 0 > /proc/sys/user/max_net_namespaces && exec "$0" sandbox up'
    result = subprocess.run(["unshare", "--map-root-user", "sh", "-c", script, LATEEN], env=sandbox.env, text=True,
                            capture_output=True)
    assert result.returncode == 1 and "sysctl user.max_net_namespaces=" in result.stderr


def test_bookinfo_unmodified(sandbox, samples):
    sandbox.up(samples / "bookinfo/platform-kube/bookinfo.yaml")
    assert [entry["meshed"] for entry in sandbox.status()["pods"]] == [True] * 6
    reviews = sandbox.pods("reviews")
    servers = [one.spawn(sys.executable, "-IS", "-c", NAME_SERVER, 9080, stdout=subprocess.PIPE) for one in reviews]
    for server in servers:
        server.stdout.readline()
    # Sixty fair draws miss one of three about once in ten billion runs.
    answers = sandbox.exec("productpage-v1", "curl", "-sS", "-w", "\\n", *["http://reviews:9080"] * 60).stdout
    assert len(reviews) == 3 and set(answers.split()) == {one.name for one in reviews}


def test_ztunnel_as_the_proxy_and_beside_lateen(sandbox):
    if not (ztunnel := os.environ.get("LATEEN_ZTUNNEL")):
        pytest.skip("LATEEN_ZTUNNEL is not set")
    sandbox.up(pod("client", node="node1"), pod("server", node="node2"), service("server", 80),
               peer_authentication("strict", "STRICT"), proxy=Path(ztunnel))
    assert os.path.samefile(f"/proc/{sandbox.pid('proxy')}/exe", ztunnel)
    for end in connected_pair(sandbox.pod("client"), sandbox.pod("server"), "server", 80):
        end.close()
    sandbox.restart("proxy", "node2")
    assert_pods_talk(sandbox, "client", "server")
    assert_pods_talk(sandbox, "server", "client")
