"""Writes a directory store's files (src/kube/directory/files.h) without the checks that would slow 100,000 objects."""

import fcntl
import hmac
import json
import os
import time
from pathlib import Path
from typing import Any, Iterable

from scale.population import SYSTEM, Object, key_of, uid_of


def write_objects(root: Path, objects: Iterable[Object]) -> None:
    """As of the first revision, so no watch hears of them."""
    for item in objects:
        item["metadata"]["resourceVersion"] = "1"
        (path := root / key_of(item)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(item, separators=(",", ":")), encoding="ascii")


class Directory:
    def __init__(self, root: Path):
        self.root = root

    def create(self, objects: Iterable[Object]) -> None:
        (self.root / "changes").mkdir(parents=True)
        (self.root / "token-key").write_bytes(os.urandom(32))
        write_objects(self.root, objects)
        self._replace("revision", 1)

    def read(self, key: str) -> Any:
        """Or None."""
        path = self.root / key
        return json.loads(path.read_text(encoding="utf-8")) if path.exists() else None

    def commit(self, *objects: Object) -> None:
        with open(self.root / "lock", "wb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            revision = self.read("revision") + 1
            for item in objects:
                item["metadata"]["resourceVersion"] = str(revision)
            self._replace(f"changes/{revision}", [{"object": item, "deleted": False} for item in objects])
            for item in objects:
                self._replace(key_of(item), item)
            self._replace("revision", revision)

    def proxy_token(self, pod: Object) -> str:
        account, metadata = pod["spec"]["serviceAccountName"], pod["metadata"]
        claims = json.dumps({
            "namespace": SYSTEM, "account": account, "accountUid": uid_of("ServiceAccount", SYSTEM, account),
            "pod": metadata["name"], "podUid": metadata["uid"], "audience": "istio-ca",
            "expires": int(time.time() + 3600) * 1000}).encode()
        return f"{claims.hex()}.{hmac.digest((self.root / 'token-key').read_bytes(), claims, 'sha256').hex()}"

    def _replace(self, key: str, value: Any) -> None:
        (incoming := self.root / "incoming").write_text(json.dumps(value), encoding="ascii")
        incoming.rename(self.root / key)
