"""Pods for the injector, and readers of what it made of them."""

import json

PROXY = "istio-proxy"


def app(name="app", **fields):
    return {"name": name, "image": "example.test/app", **fields}


def pod(*containers, annotations=None, labels=None, name="cart", **spec):
    metadata = {"name": name, "annotations": annotations, "labels": labels}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {key: value for key, value in metadata.items() if value},
            "spec": {"containers": list(containers) or [app()], **spec}}


def names(item):
    return [[each["name"] for each in item["spec"].get(field, [])] for field in ("initContainers", "containers")]


def container(item, name=PROXY):
    found, = [each for each in item["spec"].get("initContainers", []) + item["spec"]["containers"]
              if each["name"] == name]
    return found


def variables(item):
    """As the kubelet would give them to the proxy."""
    return {each["name"]: each["value"].replace("$$", "$") for each in container(item)["env"] if "value" in each}


def probers(item):
    return json.loads(variables(item).get("ISTIO_KUBE_APP_PROBERS", "{}"))


def ids(item, name=PROXY):
    context = container(item, name)["securityContext"]
    return context["runAsUser"], context["runAsGroup"]
