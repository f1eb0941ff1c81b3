#!/usr/bin/python3
"""Usage: pack.py NAME:TAG ARCHIVE ARCHITECTURE=ROOT...

Packs a directory for each architecture as one OCI archive. The same files give the same bytes.
`docker load` takes the first architecture only, unless Docker keeps its images in containerd.
"""

import gzip
import hashlib
import io
import json
import sys
import tarfile
from pathlib import Path
from typing import Any

MEDIA_TYPE = "application/vnd.oci.image."
# As in deploy/Containerfile.
SETTINGS = {
    "Labels": {"org.opencontainers.image.title": "lateen", "org.opencontainers.image.licenses": "Apache-2.0"},
    "Env": ["PATH=/usr/bin:/usr/sbin"],
    "User": "1337:1337",
    "Entrypoint": ["/usr/bin/lateen"],
}

Descriptor = dict[str, Any]


def digest(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def blob_path(descriptor: Descriptor) -> str:
    return "blobs/" + str(descriptor["digest"]).replace(":", "/")


def without_owner_or_time(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = member.mtime = 0
    member.uname = member.gname = ""
    return member


def layer_of(root: Path) -> bytes:
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as layer:
        for path in sorted(root.iterdir()):
            layer.add(path, path.name, filter=without_owner_or_time)
    return data.getvalue()


class Archive:
    def __init__(self, tar: tarfile.TarFile) -> None:
        self._tar = tar

    def add_file(self, name: str, data: bytes) -> None:
        member = tarfile.TarInfo(name)
        member.size = len(data)
        self._tar.addfile(member, io.BytesIO(data))

    def add_blob(self, kind: str, data: bytes) -> Descriptor:
        descriptor = {"mediaType": MEDIA_TYPE + kind, "digest": digest(data), "size": len(data)}
        self.add_file(blob_path(descriptor), data)
        return descriptor

    def add_document(self, kind: str, **fields: Any) -> Descriptor:
        return self.add_blob(kind, json.dumps({"schemaVersion": 2, "mediaType": MEDIA_TYPE + kind, **fields}).encode())


def pack(name: str, archive: Archive, roots: dict[str, Path]) -> None:
    manifests, for_docker = [], []
    for architecture, root in roots.items():
        files = layer_of(root)
        platform = {"os": "linux", "architecture": architecture}
        settings = {**platform, "config": SETTINGS, "rootfs": {"type": "layers", "diff_ids": [digest(files)]}}
        config = archive.add_blob("config.v1+json", json.dumps(settings).encode())
        layer = archive.add_blob("layer.v1.tar+gzip", gzip.compress(files, compresslevel=6, mtime=0))
        manifest = archive.add_document("manifest.v1+json", config=config, layers=[layer])
        manifests.append({**manifest, "platform": platform})
        for_docker.append({"Config": blob_path(config), "RepoTags": [name], "Layers": [blob_path(layer)]})
        print(f"{name} for {architecture}: {len(files) / 1e6:.1f} MB unpacked, {layer['size'] / 1e6:.1f} MB to pull")
    image = archive.add_document("index.v1+json", manifests=manifests)
    image["annotations"] = {"io.containerd.image.name": name, "org.opencontainers.image.ref.name": name}
    archive.add_file("index.json", json.dumps({"schemaVersion": 2, "manifests": [image]}).encode())
    archive.add_file("manifest.json", json.dumps(for_docker[:1]).encode())
    archive.add_file("oci-layout", b'{"imageLayoutVersion": "1.0.0"}')


def main(name: str, output: str, *roots: str) -> None:
    with tarfile.open(output, "w") as tar:
        pack(name, Archive(tar), {entry.partition("=")[0]: Path(entry.partition("=")[2]) for entry in roots})


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) > 3 else sys.exit(__doc__)
