"""Objects that run in a cluster. For Services and policies, see tests/e2e/manifests.py."""

import os

BUSYBOX = os.getenv("LATEEN_BUSYBOX", "busybox:1.37" if os.getenv("LATEEN_IMAGE") else "localhost/busybox:lab")

# Port 8080 answers / with the pod's name, and /cgi-bin/peer with the client's address.
SERVE = r"""
mkdir -p /tmp/www/cgi-bin && cd /tmp/www && echo "$POD_NAME" >index.html
printf '#!/bin/sh\nprintf "Content-Type: text/plain\\r\\n\\r\\n$REMOTE_ADDR"\n' >cgi-bin/peer && chmod +x cgi-bin/peer
trap exit TERM
httpd -p "${PORT:-8080}" && touch /tmp/listening
sleep 86400 & wait
"""
# It holds back the pod's readiness, with no probe.
AWAIT_SERVING = {"postStart": {"exec": {"command": ["sh", "-c", "until [ -e /tmp/listening ]; do sleep 0.05; done"]}}}


def container(name="app", script=SERVE, **fields):
    """It is fit for Pod Security's `restricted`."""
    return {
        "name": name,
        "image": BUSYBOX,
        "command": ["sh", "-c", script],
        "env": [{"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": 1000,
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        **({"lifecycle": AWAIT_SERVING} if script.endswith(SERVE) else {}),
        **fields,
    }


def pod(name, node=None, labels=None, annotations=None, **spec):
    """It is labelled app=<name>, and runs as the account `default` unless `spec` names another."""
    metadata = {"name": name, "labels": {"app": name, **(labels or {})}, "annotations": annotations or {}}
    spec = {"containers": [container()], "terminationGracePeriodSeconds": 1, **spec}
    if node:
        spec["nodeName"] = node
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def account(name):
    return {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}}


def template(name, **options):
    """The pod, as a workload holds it."""
    whole = pod(name, **options)
    return {"metadata": {"labels": whole["metadata"]["labels"]}, "spec": whole["spec"]}
