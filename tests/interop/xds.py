"""Reads all that a control plane on the lab would send to a node proxy."""

import contextlib
import socket
import tempfile

import grpc
from google.protobuf import descriptor_pb2, message_factory, unknown_fields

from bare_control import NODE_ID, SERVER_NAME, Stream, struct
from cluster import run
from harness import ROOT
from kube_lab import socket_in
from stand_ins import ADDRESS, POLICY, encode
from traffic import background


def message_types():
    with tempfile.NamedTemporaryFile() as compiled:
        run("protoc", "-I", ROOT / "proto", "-o", compiled.name, "workload.proto", "security.proto")
        types = message_factory.GetMessages(descriptor_pb2.FileDescriptorSet.FromString(compiled.read()).file)
    return {ADDRESS: types["workload.Address"], POLICY: types["security.Authorization"]}


def leaves(message, path=""):
    """Each value by its path, such as "workload.locality.zone". A field that our schemas lack goes by its number."""
    found = {f"{path}#{field.field_number}": field.data for field in unknown_fields.UnknownFieldSet(message)}
    for field, value in message.ListFields():
        if field.name == "services":  # A map, which has no order.
            items = {f"[{entry.service.decode()}]": entry for entry in value}
        elif field.label == field.LABEL_REPEATED:
            items = {f"[{index}]": item for index, item in enumerate(value)}
        else:
            items = {"": value}
        for key, item in items.items():
            name = f"{path}{field.name}{key}"
            found.update((leaves(item, f"{name}.") or {name: "{}"}) if field.message_type else {name: item})
    return found


def hang_up(sock):
    with contextlib.suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)


def copy(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    hang_up(sink)


def relay(listener, netns, port, held):
    """Copies each connection to that port of `netns`. `held` is an ExitStack whose end cuts them."""
    while True:
        near, far = held.enter_context(listener.accept()[0]), held.enter_context(socket_in(netns))
        held.callback(hang_up, near)
        far.connect(("127.0.0.1", port))
        background(copy, near, far)
        background(copy, far, near)


class Reader(contextlib.ExitStack):
    """gRPC makes its own sockets, so it reaches the lab's network through a relay."""

    def __init__(self, netns, port, roots, token):
        super().__init__()
        self._types, self._token = message_types(), token
        path = f"{self.enter_context(tempfile.TemporaryDirectory())}/relay"
        listener = self.enter_context(socket.create_server(path, family=socket.AF_UNIX))
        background(relay, listener, netns, port, self)
        self._channel = self.enter_context(grpc.secure_channel(
            f"unix:{path}", grpc.ssl_channel_credentials(roots.encode()),
            [("grpc.ssl_target_name_override", SERVER_NAME), ("grpc.enable_http_proxy", 0)]))

    def read(self):
        """The leaves of each resource, by its name."""
        node = encode((1, NODE_ID), (3, struct(NODE_NAME="node1")))
        with contextlib.closing(Stream(self._channel, [("authorization", f"Bearer {self._token}")], node)) as stream:
            stream.send(ADDRESS)
            stream.send(POLICY)
            responses = {}
            while len(responses) < 2:
                response = stream.receive()
                responses.setdefault(response.type_url, response)
        return {name: leaves(self._types[url].FromString(encode(*(
            (number, value) for number, values in fields.items() for value in values))))
            for url, response in responses.items() for name, fields in response.contents.items()}
