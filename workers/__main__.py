"""The worker process: `python -m foreword.workers NAME ENDPOINT`, with its identity on stdin.

NAME is only there for process listings.
"""

import os
import sys
import threading

from foreword.protocol import sockets
from foreword.protocol.errors import ForewordError, ProtocolError
from foreword.protocol.messages import Failed, Hello, Predict, Read, Ready, Setup, decode, encode
from foreword.workers.catalogue import build_expert, warm_up
from foreword.workers.device import open_device
from foreword.workers.expert import LocalHost


def serve(socket: sockets.Socket) -> None:
    socket.send(encode(Hello()))
    setup = decode(socket.recv())
    if not isinstance(setup, Setup):
        raise ProtocolError("expected Setup")
    device = open_device(setup.device)
    host = LocalHost(build_expert(setup.expert, device, setup.seed, setup.words))
    socket.send(encode(Ready(device.name)))
    warm_up(setup.expert, device)
    while isinstance(request := decode(socket.recv()), Read | Predict):
        host.submit(request)
        socket.send(encode(host.collect()))
    raise ProtocolError("expected Read or Predict")


def exit_with_parent() -> None:
    while os.read(0, 1):
        pass
    os._exit(0)


def main() -> int:
    socket = sockets.connect(sys.argv[2], sys.stdin.buffer.readline().strip())
    threading.Thread(target=exit_with_parent, daemon=True).start()
    try:
        serve(socket)
    except Exception as error:
        socket.send(encode(Failed(str(error) if isinstance(error, ForewordError) else repr(error))))
    socket.context.destroy()
    return 1


if __name__ == "__main__":
    sys.exit(main())
