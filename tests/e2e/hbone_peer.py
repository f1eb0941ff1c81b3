"""An HBONE client and server on Python's ssl and h2, which share no code with Lateen's.

    with Tunnel.as_client(pod.connect(server.ip, HBONE_PORT), credentials) as tunnel:
        stream = tunnel.connect(f"{server.ip}:80")
        assert stream.status() == 200
        stream.sendall(b"hello")

    with Tunnel.as_server(pod.listen(HBONE_PORT).accept()[0], credentials) as tunnel:
        stream = tunnel.accept()
        stream.respond(200)

A tunnel belongs to one thread, and moves only while one of its calls, or of its streams', is waiting. h2 raises when
the other end breaks a rule of HTTP/2, such as a window or a frame size.
"""

import contextlib
import select
import socket
import ssl
import tempfile
from collections import deque

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.exceptions import StreamClosedError
from h2.settings import Settings
from hyperframe.frame import ContinuationFrame, Frame, GoAwayFrame, HeadersFrame

from harness import PATIENCE

HBONE_PORT = 15008
FRAME_HEADER_SIZE = 9
CLIENT_PREFACE_SIZE = 24


class TunnelClosed(ConnectionError):
    pass


def tls_context(credentials, server_side, version=ssl.TLSVersion.TLSv1_3):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server_side else ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_REQUIRED
    context.minimum_version = context.maximum_version = version
    context.set_alpn_protocols(["h2"])
    context.load_verify_locations(cadata=credentials.roots)
    if credentials.certificate_and_key:
        with tempfile.NamedTemporaryFile("w") as file:
            print(credentials.certificate_and_key, file=file, flush=True)
            context.load_cert_chain(file.name)
    return context


class Stream:
    """Has as much of a socket's interface as the helpers in traffic.py need."""

    def __init__(self, tunnel, stream_id):
        self.tunnel = tunnel
        self.id = stream_id
        self.headers = None  # The other end's request or response.
        self.unread = bytearray()
        self.ended = False
        self.reset_code = None
        self.returns_window = True

    def status(self):
        self.tunnel.wait(lambda: self.headers or self.reset_code is not None)
        assert self.headers, f"reset with {self.reset_code!r} instead of a response"
        return int(self.headers[":status"])

    def respond(self, status, **framing):
        self.tunnel.send_headers(self.id, [(":status", str(status))], end_stream=status != 200, **framing)

    def sendall(self, data, frame_size=None, padding=None):
        """Waits for window enough for a frame of `frame_size`; without one, fills what window there is."""
        h2 = self.tunnel.h2
        overhead = 0 if padding is None else padding + 1
        rest = memoryview(data)
        while rest:
            least = min(frame_size or 1, len(rest)) + overhead
            self.tunnel.wait(lambda: h2.local_flow_control_window(self.id) >= least)
            size = frame_size or min(h2.local_flow_control_window(self.id), h2.max_outbound_frame_size) - overhead
            h2.send_data(self.id, bytes(rest[:size]), pad_length=padding)
            rest = rest[size:]
        self.tunnel.flush()

    def recv(self, count):
        self.tunnel.wait(lambda: self.unread or self.ended or self.reset_code is not None)
        if not self.unread and not self.ended:
            raise ConnectionResetError(f"stream {self.id} was reset with {self.reset_code!r}")
        data = bytes(self.unread[:count])
        del self.unread[:count]
        return data

    def end(self):
        self.tunnel.h2.end_stream(self.id)
        self.tunnel.flush()

    def reset(self, code):
        self.tunnel.h2.reset_stream(self.id, code)
        self.tunnel.flush()

    def wait_for_reset(self):
        self.tunnel.wait(lambda: self.reset_code is not None)
        return self.reset_code


class Tunnel:
    def __init__(self, sock, context, server_side, settings=None):
        """Does the handshakes of TLS and HTTP/2. `settings` maps h2's SettingCodes to the values to announce."""
        self.goaways = []
        self.largest_data_frame = 0
        self.record_size = 1 << 14  # The most plaintext in each TLS record that this end sends.
        self._sock = sock
        self.local_port = sock.getsockname()[1]
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._streams = {}
        self._requests = deque()
        self._unanswered = 1  # SETTINGS and PING frames.
        self._preface_left = CLIENT_PREFACE_SIZE if server_side else 0
        self._plaintext = bytearray()
        self._unsent = bytearray()
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self.tls = context.wrap_bio(self._incoming, self._outgoing, server_side)
        self._shake_hands()

        # The checks of headers would demand :scheme and :path, which CONNECT does not have.
        self.h2 = H2Connection(H2Configuration(client_side=not server_side, header_encoding="utf-8",
                                               validate_outbound_headers=False, normalize_outbound_headers=False,
                                               validate_inbound_headers=False))
        self.h2.local_settings = Settings(client=not server_side, initial_values=settings)
        self.h2.max_inbound_frame_size = self.h2.local_settings.max_frame_size
        self.h2.initiate_connection()
        self.h2.increment_flow_control_window(1 << 24)
        self.wait(lambda: not self._unanswered)

    @classmethod
    def as_client(cls, sock, credentials, settings=None, **tls_options):
        return cls(sock, tls_context(credentials, False, **tls_options), False, settings)

    @classmethod
    def as_server(cls, sock, credentials, settings=None, **tls_options):
        return cls(sock, tls_context(credentials, True, **tls_options), True, settings)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    @property
    def peer_identities(self):
        return [value for kind, value in self.tls.getpeercert()["subjectAltName"] if kind == "URI"]

    def connect(self, authority, *headers, **framing):
        return self.request([(":method", "CONNECT"), (":authority", authority), *headers], **framing)

    def request(self, headers, **framing):
        stream = self.track(self.h2.get_next_available_stream_id())
        self.send_headers(stream.id, headers, **framing)
        return stream

    def track(self, stream_id):
        self._streams[stream_id] = Stream(self, stream_id)
        return self._streams[stream_id]

    def accept(self):
        self.wait(lambda: self._requests)
        return self._requests.popleft()

    def send_headers(self, stream_id, headers, end_stream=False, fragment_size=None, padding=None, priority=False):
        """With `fragment_size`, the block is cut into a HEADERS frame and CONTINUATION frames."""
        self.flush()
        self.h2.send_headers(stream_id, headers, end_stream)
        block = b"".join(frame.data for frame, _ in _take_frames(bytearray(self.h2.data_to_send())))
        size = fragment_size or len(block)
        frames = [HeadersFrame(stream_id, block[:size], pad_length=padding or 0)]
        frames += [ContinuationFrame(stream_id, block[at:at + size]) for at in range(size, len(block), size)]
        for flag, wanted in [("END_STREAM", end_stream), ("PADDED", padding is not None), ("PRIORITY", priority)]:
            if wanted:
                frames[0].flags.add(flag)
        frames[-1].flags.add("END_HEADERS")
        self.send_raw(b"".join(frame.serialize() for frame in frames))

    def send_raw(self, data):
        """Sends bytes of HTTP/2 that h2 knows nothing of."""
        self._seal(self.h2.data_to_send() + data)
        self.flush()

    def seal_only(self, data):
        """Returns the records, which the caller must send before the tunnel is used again."""
        self.flush()
        self.tls.write(data)
        return self._outgoing.read()

    def send_goaway(self, last_stream_id):
        self.send_raw(GoAwayFrame(0, last_stream_id).serialize())

    def change_settings(self, settings):
        self.h2.update_settings(settings)
        self._wait_for_answer()

    def ping(self):
        """Returns once the other end has read all that was sent before."""
        self.h2.ping(b"lateen??")
        self._wait_for_answer()

    def flush(self):
        self.wait(lambda: True)

    def wait(self, condition):
        """Sends all that is queued, and reads until `condition` holds."""
        self._read_records()
        while True:
            self._seal(self.h2.data_to_send())
            if not self._unsent and condition():
                return
            self._move_bytes()
            self._read_records()

    def wait_for_close(self):
        with contextlib.suppress(ConnectionError):
            self.wait(lambda: False)

    def close(self):
        """Waits for the other end to close too, so that it cannot choose this tunnel for a later connection."""
        with contextlib.suppress(OSError), self._sock:
            self._sock.shutdown(socket.SHUT_WR)
            while self._sock.recv(1 << 16):
                pass

    def _wait_for_answer(self):
        self._unanswered += 1
        self.wait(lambda: not self._unanswered)

    def _shake_hands(self):
        """A client's Finished is left queued, so that it shares a segment with the first bytes of HTTP/2."""
        while True:
            try:
                return self.tls.do_handshake()
            except ssl.SSLWantReadError:
                self._unsent += self._outgoing.read()
                self._move_bytes()
            except ssl.SSLError:
                with contextlib.suppress(OSError):
                    self._sock.sendall(self._outgoing.read())  # The alert.
                raise

    def _seal(self, data):
        for at in range(0, len(data), self.record_size):
            self.tls.write(data[at:at + self.record_size])
        self._unsent += self._outgoing.read()

    def _move_bytes(self):
        readable, writable, _ = select.select([self._sock], [self._sock] if self._unsent else [], [], PATIENCE)
        if readable:
            if not (data := self._sock.recv(1 << 18)):
                raise TunnelClosed("the other end closed the connection")
            self._incoming.write(data)
        elif writable:
            del self._unsent[:self._sock.send(self._unsent)]
        else:
            raise TimeoutError(f"nothing moved in the tunnel for {PATIENCE:g} s")

    def _read_records(self):
        with contextlib.suppress(ssl.SSLWantReadError, ssl.SSLZeroReturnError):
            while data := self.tls.read(1 << 14):
                self._plaintext += data
        if preface := self._plaintext[:self._preface_left]:
            self.h2.receive_data(bytes(preface))
            self._preface_left -= len(preface)
            del self._plaintext[:len(preface)]
        for frame, wire in _take_frames(self._plaintext):
            if isinstance(frame, GoAwayFrame):  # After one, h2 would refuse to carry the streams that may go on.
                self.goaways.append(frame)
            else:
                for event in self.h2.receive_data(wire):
                    self._handle(event)

    def _handle(self, event):
        match event:
            case events.RequestReceived():
                self._requests.append(stream := Stream(self, event.stream_id))
                self._streams[stream.id], stream.headers = stream, dict(event.headers)
            case events.ResponseReceived():
                self._streams[event.stream_id].headers = dict(event.headers)
            case events.DataReceived():
                self._take_data(self._streams[event.stream_id], event)
            case events.StreamEnded():
                self._streams[event.stream_id].ended = True
            case events.StreamReset():
                assert event.remote_reset, f"h2 found fault with stream {event.stream_id}: {event.error_code!r}"
                self._streams[event.stream_id].reset_code = event.error_code
            case events.SettingsAcknowledged() | events.PingAckReceived():
                self._unanswered -= 1

    def _take_data(self, stream, event):
        stream.unread += event.data
        self.largest_data_frame = max(self.largest_data_frame, len(event.data))
        if event.flow_controlled_length:
            self.h2.increment_flow_control_window(event.flow_controlled_length)
            if stream.returns_window and not event.stream_ended:
                with contextlib.suppress(StreamClosedError):
                    self.h2.increment_flow_control_window(event.flow_controlled_length, stream.id)


def _take_frames(buffer):
    """Removes each whole frame from the front of `buffer`, and yields it both parsed and as it was."""
    while len(buffer) >= FRAME_HEADER_SIZE:
        frame, length = Frame.parse_frame_header(memoryview(bytes(buffer[:FRAME_HEADER_SIZE])))
        if len(buffer) < FRAME_HEADER_SIZE + length:
            return
        wire = bytes(buffer[:FRAME_HEADER_SIZE + length])
        del buffer[:len(wire)]
        frame.parse_body(memoryview(wire)[FRAME_HEADER_SIZE:])
        yield frame, wire
