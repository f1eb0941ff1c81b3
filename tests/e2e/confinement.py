"""What the kernel says of a role's confinement."""

from pathlib import Path

DAC_OVERRIDE, NET_BIND_SERVICE, NET_ADMIN, NET_RAW, SYS_PTRACE, SYS_ADMIN = (1 << n for n in (1, 10, 12, 13, 19, 21))
CAPABILITIES = {
    "control": NET_BIND_SERVICE,
    "hold": NET_BIND_SERVICE | DAC_OVERRIDE,
    "proxy": NET_BIND_SERVICE | NET_ADMIN | NET_RAW | SYS_ADMIN,
    "agent": NET_BIND_SERVICE | NET_ADMIN | NET_RAW | SYS_ADMIN | DAC_OVERRIDE | SYS_PTRACE,
}


def process_status(directory):
    return dict(line.split(":\t", 1) for line in (Path(directory) / "status").read_text().splitlines())


def assert_roles_are_confined(status):
    """Every thread of each has one filter more than the sandbox's supervisor, and only its role's capabilities."""
    parent = process_status(f"/proc/{status['supervisor']['pid']}")
    for role, holder in [("control", status)] + [(role, n) for n in status["nodes"] for role in ("agent", "proxy")]:
        wanted = CAPABILITIES[role] & int(parent["CapPrm"], 16)
        for thread in map(process_status, list(Path(f"/proc/{holder[role]['pid']}/task").iterdir())):
            assert (int(thread["CapPrm"], 16), int(thread["CapEff"], 16)) == (wanted, wanted), role
            assert (thread["NoNewPrivs"], int(thread["Seccomp_filters"])) == ("1", int(parent["Seccomp_filters"]) + 1)
