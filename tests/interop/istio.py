"""Istio's own programs and charts, on the lab. README.md has the variables that say where they are."""

import hashlib
import json
import os
import re
import shutil
import tempfile
from pathlib import Path

import pytest

from cluster import SYSTEM, Pod, is_ready, merged, run, wait_until
from harness import ROOT
from kube_lab import kube_lab

ISTIOD_ADDRESS = f"istiod.{SYSTEM}.svc:15012"
LATEEN_ADDRESS = f"lateen-control.{SYSTEM}.svc:15012"
MIGRATION_VALUES = ROOT / "deploy/migration"

CHARTS = {"istio-base": "base", "istiod": "istio-control/istio-discovery", "istio-cni": "istio-cni",
          "ztunnel": "ztunnel"}
# All that differs from the charts' defaults: the images, and what a small machine can promise.
SMALL = {"resources": {"requests": {"cpu": "10m", "memory": "32Mi"}}}
VALUES = {
    "istiod": {"image": "localhost/pilot:peer", "autoscaleEnabled": False, **SMALL},
    "istio-cni": {"image": "localhost/install-cni:peer", **SMALL},
    "ztunnel": {"image": "localhost/ztunnel:peer", **SMALL},
}


def path_from(variable):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} is not set")
    return Path(os.environ[variable]).resolve(strict=True)


class Image:
    """Programs of this machine, with their libraries."""

    def __init__(self, root, main):
        self.root, self._entry_point = root, f"/usr/bin/{main.name}"
        for directory in "etc", "run", "tmp":
            (root / directory).mkdir(parents=True)
        self.add(main, self._entry_point)

    def add(self, program, path):
        self._copy(program, path)
        for library in re.findall(r"/\S+", run("ldd", program, check=False).stdout):
            self._copy(library, library)

    def add_packet_filters(self):
        self.add("/usr/sbin/nft", "/usr/sbin/nft")
        for kind in "nft", "legacy":
            self.add(f"/usr/sbin/xtables-{kind}-multi", f"/usr/sbin/xtables-{kind}-multi")
            for name in (f"{family}-{kind}{job}" for family in ("iptables", "ip6tables")
                         for job in ("", "-save", "-restore")):
                (self.root / "usr/sbin" / name).symlink_to(f"xtables-{kind}-multi")
        for extension in Path("/usr/lib").glob("*/xtables/*.so"):
            self._copy(extension, extension)
        for library in Path("/lib").glob("*/libm.so.6"):  # Some extensions need it.
            self._copy(library, library)
        (self.root / "etc/nsswitch.conf").touch()  # The agent mounts over it.

    def load(self, tag, lab):
        """Unlike `kube-lab image`, this gives it an entry point and a user, on which Istio's charts rely."""
        layer, config, manifest, archive = (self.root.parent / name for name in (
            "layer.tar", "config.json", "manifest.json", "image.tar"))
        run("tar", "-C", self.root, "-cf", layer, ".")
        config.write_text(json.dumps({
            "os": "linux", "architecture": run("dpkg", "--print-architecture").stdout.strip(),
            "config": {"Entrypoint": [self._entry_point], "User": "1337:1337", "Env": ["PATH=/usr/bin:/usr/sbin"]},
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer.read_bytes()).hexdigest()}"]}}))
        manifest.write_text(json.dumps([{"Config": config.name, "RepoTags": [tag], "Layers": [layer.name]}]))
        run("tar", "-C", self.root.parent, "-cf", archive, layer.name, config.name, manifest.name)
        kube_lab("load", archive, lab=lab)

    def _copy(self, source, path):
        target = self.root / str(path).lstrip("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(Path(source).read_bytes())
        shutil.copymode(source, target)


def load_images(programs, ztunnel, lab=None):
    with tempfile.TemporaryDirectory() as work:
        mains = {"istiod": programs / "pilot-discovery", "istio-cni": programs / "install-cni", "ztunnel": ztunnel}
        images = {release: Image(Path(work, release), main) for release, main in mains.items()}
        images["istio-cni"].add(programs / "istio-cni", "/opt/cni/bin/istio-cni")
        images["istio-cni"].add_packet_filters()
        for release, image in images.items():
            image.load(VALUES[release]["image"], lab)


class Istio:
    """Its four Helm releases, beside whatever the lab has of Lateen."""

    def __init__(self, lab, charts):
        self.lab, self._charts = lab, charts

    def install(self, release, *flags, **values):
        """Installs or upgrades, without waiting."""
        values = merged({"profile": "ambient", **VALUES.get(release, {})}, values)
        self.lab.helm("upgrade", "--install", release, self._charts / CHARTS[release], "--create-namespace", *flags,
                      "-f", "-", input=json.dumps(values))

    def upgrade(self, release, *flags):
        self.lab.helm("upgrade", release, self._charts / CHARTS[release], "--reuse-values", *flags)

    def restore(self, release, saved_values):
        """From what `helm get values` printed, and nothing else."""
        self.lab.helm("install", release, self._charts / CHARTS[release], "-f", "-", "--wait", input=saved_values)

    def uninstall(self, *releases):
        self.lab.helm("uninstall", "--ignore-not-found", *releases)

    def install_mix(self, control, agent, *proxies):
        """The parts of either mesh, by their programs' names, with a proxy for each node."""
        address, nodes = ISTIOD_ADDRESS if control == "istiod" else LATEEN_ADDRESS, self.lab.nodes

        def placement(proxy):
            return {"kubernetes.io/hostname": nodes[proxies.index(proxy)]} if proxies.count(proxy) == 1 else {}

        self.install("istio-base", defaultRevision="")
        if control == "istiod":
            self.install("istiod", "-f", MIGRATION_VALUES / "istiod.yaml")
        self.lab.install(wait=False, control={"enabled": control != "istiod", "replicas": 1},
                         agent={"enabled": agent != "istio-cni"},
                         proxy={"enabled": "lateen-proxy" in proxies, "controlAddress": address,
                                "nodeSelector": placement("lateen-proxy")})
        if agent == "istio-cni":
            self.install("istio-cni")
        if "ztunnel" in proxies:
            self.install("ztunnel", xdsAddress=address, caAddress=address, nodeSelector=placement("ztunnel"))
        self.wait_for([control], **{node: [agent, proxy] for node, proxy in zip(nodes, proxies)})

    def uninstall_mix(self, *namespaces):
        self.lab.release()
        for each in namespaces:
            each.kubectl("delete", "pods", "--all")
            each.delete()
        self.lab.uninstall()
        self.uninstall("ztunnel", "istio-cni", "istiod")
        self.wait_for([])

    def pods(self):
        """Of both meshes, by (program, node), those that are ending included. A control plane's node is None."""
        found = {}
        for pod in self.lab.get(f"/api/v1/namespaces/{SYSTEM}/pods")["items"]:
            labels = pod["metadata"]["labels"]
            node = None if labels.get("app") == "istiod" else pod["spec"].get("nodeName", "")
            found.setdefault((labels["app.kubernetes.io/name"], node), []).append(pod)
        return found

    def pod(self, program, node=None):
        return Pod(self.lab, self.pods()[program, node][0])

    def wait_for(self, controls, **nodes):
        """Until just those programs run, all up to date and ready: wait_for(["istiod"], node1=["istio-cni"], ...)."""
        wanted = {(name, node) for node, names in {None: controls, **nodes}.items() for name in names}

        def settled():
            rolled_out = self.lab.pods_rolled_out() is not None
            pods = self.pods()
            return rolled_out and pods.keys() == wanted and all(is_ready(pod) for some in pods.values() for pod in some)

        wait_until(settled, f"exactly these to be ready: {sorted(wanted, key=str)}", 240)

    def diagnoses(self):
        for name in "istiod", "istio-cni", "ztunnel":
            logs = self.lab.kubectl("logs", "-n", SYSTEM, f"-lapp.kubernetes.io/name={name}", "--prefix", "--tail=20",
                                    check=False)
            yield f"Logs of {name}", "\n".join(line[:300] for line in logs.stdout.splitlines())
