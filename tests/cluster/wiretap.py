"""What crosses the link between a lab node and the others."""

import contextlib
import socket
import struct
from collections import defaultdict

ETH_P_ALL, ETH_P_IP, ETH_P_IPV6 = 0x0003, 0x0800, 0x86DD
SO_RCVBUFFORCE = 33
SOL_PACKET, PACKET_STATISTICS = 263, 6
HBONE_PORT = 15008
TLS_RECORD_TYPES = range(20, 24)


def tcp_segment(protocol, packet):
    """The source address, the destination address and the segment, or None if it is not TCP."""
    if protocol == ETH_P_IP and packet[9] == socket.IPPROTO_TCP:
        family, ends, segment = socket.AF_INET, (packet[12:16], packet[16:20]), packet[(packet[0] & 0xF) * 4:]
    elif protocol == ETH_P_IPV6 and packet[6] == socket.IPPROTO_TCP:
        family, ends, segment = socket.AF_INET6, (packet[8:24], packet[24:40]), packet[40:]
    else:
        return None
    return *(socket.inet_ntop(family, end) for end in ends), segment


def is_tls(stream):
    """Whether it is all records, of which the last may be cut short."""
    while len(stream) >= 5:
        kind, major, _, length = struct.unpack_from("!BBBH", stream)
        if kind not in TLS_RECORD_TYPES or major != 3:
            return False
        stream = stream[5 + length:]
    return True


def reassemble(pieces):
    """`pieces` are sequence numbers and payloads, in the order seen. What was sent again counts once."""
    stream = bytearray()
    for sequence, payload in pieces:
        at = (sequence - pieces[0][0]) % (1 << 32)
        if at <= len(stream):
            stream[at:at + len(payload)] = payload
    return bytes(stream)


class Wiretap:
    """Hears, from now on, the TCP packets to and from one pod."""

    def __init__(self, node, pod):
        self._ips = set(pod.ips)
        self._tap = node.open_socket(socket.AF_PACKET, socket.SOCK_DGRAM)
        self._tap.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 512 << 20)
        self._tap.bind(("eth0", ETH_P_ALL))
        self._tap.setblocking(False)

    def take_streams(self):
        """The bytes since the last call, by (source, port, destination, port). A lone SYN gives an empty stream."""
        flows = defaultdict(list)
        with contextlib.suppress(BlockingIOError):
            while True:
                packet, (_, protocol, *_) = self._tap.recvfrom(1 << 17)
                if (found := tcp_segment(protocol, packet)) and self._ips & set(found[:2]):
                    source, destination, segment = found
                    source_port, destination_port, sequence = struct.unpack_from("!HHI", segment)
                    payload, is_syn = segment[(segment[12] >> 4) * 4:], segment[13] & 0x02
                    if payload or is_syn:
                        flows[source, source_port, destination, destination_port].append((sequence + bool(is_syn),
                                                                                          payload))
        _, dropped = struct.unpack("II", self._tap.getsockopt(SOL_PACKET, PACKET_STATISTICS, 8))
        assert not dropped, "the capture missed packets"
        return {flow: reassemble(pieces) for flow, pieces in flows.items()}


def is_only_hbone(streams):
    return bool(streams) and all(HBONE_PORT in flow and is_tls(stream) for flow, stream in streams.items())


def reveals(streams, text):
    return any(text in stream for stream in streams.values())
