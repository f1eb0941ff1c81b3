"""An API server on loopback that says only what a test tells it to, and an HTTP proxy in front of it."""

import asyncio
import base64
import json
import queue
import ssl
import threading
import time
import urllib.parse

import h2.config
import h2.connection
import h2.events
import h2.exceptions

from harness import PATIENCE
from pki import Authority

HOST = "api.test"  # Nothing resolves it. It is the name in the certificate, and one that the proxy knows.


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def status(code, message="", reason="", **fields):
    return {"kind": "Status", "apiVersion": "v1", "code": code, "message": message, "reason": reason, **fields}


class Request:
    def __init__(self, connection, stream, headers):
        self.connection, self.stream = connection, stream
        self.arrival = time.monotonic()
        self.header_list, self.headers = headers, dict(headers)
        self.method = self.headers[":method"]
        self.path, _, query = self.headers[":path"].partition("?")
        self.query = dict(urllib.parse.parse_qsl(query))
        self.content = b""

    @property
    def body(self):
        return json.loads(self.content)

    def begin(self, code=200, headers=()):
        self.connection.later(self.connection.begin, self.stream, [(":status", str(code)), *headers])
        return self

    def write(self, data, end=False):
        self.connection.later(self.connection.write, self.stream, data, end)

    def end(self):
        self.write(b"", end=True)

    def reply(self, body, code=200, headers=()):
        self.begin(code, headers).write(body if isinstance(body, bytes) else json.dumps(body).encode(), end=True)

    def refuse(self, code, message="", reason="", headers=(), **fields):
        self.reply(status(code, message, reason, **fields), code, headers)

    def page(self, items, version, more=""):
        self.reply({"kind": "List", "metadata": {"resourceVersion": str(version), "continue": more}, "items": items})

    def event(self, kind, item):
        self.write(json.dumps({"type": kind, "object": item}).encode() + b"\n")


class Connection(asyncio.Protocol):
    def __init__(self, server):
        self._server, self.later = server, server.loop.call_soon_threadsafe
        self._h2 = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False, header_encoding="utf-8"))
        self._requests, self._unsent = {}, {}
        self.is_deaf = False

    def connection_made(self, transport):
        self._transport = transport
        self._server.transports.append(transport)
        certificate = transport.get_extra_info("peercert")
        self.client = certificate["subjectAltName"][0][1] if certificate else None
        self._h2.initiate_connection()
        self._flush()

    def data_received(self, data):
        for event in [] if self.is_deaf else self._h2.receive_data(data):
            if isinstance(event, h2.events.RequestReceived):
                self._requests[event.stream_id] = Request(self, event.stream_id, event.headers)
            elif isinstance(event, h2.events.DataReceived):
                self._requests[event.stream_id].content += event.data
                self._h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
            elif isinstance(event, h2.events.StreamEnded):
                self._server.handle(self._requests.pop(event.stream_id))
        self._flush()

    def begin(self, stream, headers):
        try:
            self._h2.send_headers(stream, headers)
        except h2.exceptions.ProtocolError:  # The client has left.
            return
        self._flush()

    def write(self, stream, data, end):
        self._unsent[stream] = memoryview(bytes(self._unsent.get(stream, (b"",))[0]) + data), end
        self._flush()

    def _flush(self):
        for stream in list(self._unsent):
            data, end = self._unsent.pop(stream)
            try:
                while size := min(len(data), self._h2.local_flow_control_window(stream), 16384):
                    self._h2.send_data(stream, bytes(data[:size]))
                    data = data[size:]
                if data:
                    self._unsent[stream] = data, end
                elif end:
                    self._h2.end_stream(stream)
            except h2.exceptions.ProtocolError:
                continue
        self._transport.write(self._h2.data_to_send())

    def cut(self):
        self.later(self._transport.abort)


class ScriptedApi:
    """Requests wait for `take`, unless `handle` is replaced."""

    def __init__(self, directory, protocols=("h2",)):
        self.directory, self.authority = directory, Authority()
        self.transports, self.proxy_requests = [], []
        self.proxy_answer = b"HTTP/1.1 200 Connection established\r\nVia: test\r\n\r\n"
        self._requests = queue.Queue()
        self.handle = self._requests.put
        (directory / "server.pem").write_text(self.authority.issue_for_host(HOST).certificate_and_key)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(directory / "server.pem")
        tls.load_verify_locations(cadata=self.authority.root)
        tls.verify_mode = ssl.CERT_OPTIONAL
        tls.set_alpn_protocols(protocols)
        self.loop = asyncio.new_event_loop()
        self._servers = [self.loop.run_until_complete(start) for start in (
            self.loop.create_server(lambda: Connection(self), "127.0.0.1", 0, ssl=tls),
            asyncio.start_server(self._proxy, "127.0.0.1", 0))]
        self.port, self.proxy_port = (server.sockets[0].getsockname()[1] for server in self._servers)
        self._thread = threading.Thread(target=self.loop.run_forever)
        self._thread.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._close(), self.loop).result(PATIENCE)
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join()
        self.loop.close()

    async def _close(self):
        for server in self._servers:
            server.close()
        for transport in self.transports:
            transport.abort()
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)

    async def _proxy(self, reader, writer):
        """Whatever it is asked for, it connects to this server."""
        async def relay(source, sink):
            try:
                while data := await source.read(65536):
                    sink.write(data)
            finally:
                sink.close()

        self.proxy_requests.append((await reader.readuntil(b"\r\n\r\n")).decode())
        writer.write(self.proxy_answer)
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.port)
        await asyncio.gather(relay(reader, far_writer), relay(far_reader, writer), return_exceptions=True)

    def take(self, path=None, **query):
        """The next request, which must have this path and these parameters. None stands for an absent one."""
        request = self._requests.get(timeout=PATIENCE)
        assert path in (None, request.path)
        assert {name: request.query.get(name) for name in query} == query
        return request

    def is_idle(self):
        return self._requests.empty()

    def kubeconfig(self, user=None, **cluster):
        """Keys of the cluster have _ for -, and None removes one."""
        usual = {"server": f"https://127.0.0.1:{self.port}", "tls_server_name": HOST,
                 "certificate_authority_data": encoded(self.authority.root)}
        cluster = {key.replace("_", "-"): value for key, value in (usual | cluster).items()}
        path = self.directory / "kubeconfig"
        path.write_text(json.dumps({
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": "sesame"} if user is None else user}]}))
        return path
