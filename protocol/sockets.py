"""ZeroMQ sockets, set up so that they neither drop a message silently nor hang on closing."""

import zmq

from foreword.protocol.messages import MAX_FRAME_BYTES

Socket = zmq.Socket[bytes]


def _open(kind: int, linger_ms: int) -> Socket:
    socket: Socket = zmq.Context.instance().socket(kind)
    socket.linger = linger_ms
    socket.maxmsgsize = MAX_FRAME_BYTES
    return socket


def listen() -> tuple[Socket, str]:
    """A ROUTER on a free loopback port, and its endpoint."""
    socket = _open(zmq.ROUTER, linger_ms=0)
    socket.router_mandatory = 1
    socket.bind("tcp://127.0.0.1:*")
    return socket, socket.getsockopt_string(zmq.LAST_ENDPOINT)


def connect(endpoint: str, identity: bytes) -> Socket:
    """A DEALER that the ROUTER at `endpoint` knows as `identity`."""
    socket = _open(zmq.DEALER, linger_ms=1000)
    socket.routing_id = identity
    socket.connect(endpoint)
    return socket
