"""Runs a worker that a coordinator starts: `python -m foreword.workers MODEL DEVICE ENDPOINT`.

Its identity comes on standard input, and it exits when that closes.
"""

import os
import sys
import threading
from contextlib import suppress

import zmq

from foreword import __version__
from foreword.protocol.errors import ForewordError
from foreword.protocol.messages import Failed, Hello, Setup, Starting, encode
from foreword.protocol.sockets import Link
from foreword.workers.devices.select import choose_device
from foreword.workers.loop import messages, work
from foreword.workers.neural.factory import MODELS, must_compile, warm_up


def exit_with_parent() -> None:
    while os.read(0, 1):
        pass
    os._exit(0)


def main(model: str, device_name: str, endpoint: str) -> int:
    identity = sys.stdin.buffer.readline().strip()
    if sys.platform == "linux":
        # Waking a worker must not push the coordinator off its core in the middle of a request.
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    threading.Thread(target=exit_with_parent, daemon=True).start()
    with Link(zmq.DEALER, endpoint, None, identity or b"orphan") as link:
        try:
            if model in MODELS:
                device, reason = choose_device(device_name)
                link.send(encode(Starting(reason, must_compile(device))))
                warm_up(model, device)
                device_name = device.name
            link.send(encode(Hello(__version__, "")))
            incoming = messages(link)
            if isinstance(setup := next(incoming, None), Setup):
                work(link, device_name, setup, incoming)
        except MemoryError:
            link.send(encode(Failed("it ran out of memory")))
        except Exception as error:
            reason = str(error) if isinstance(error, ForewordError) else repr(error)
            link.send(encode(Failed(reason)))
        link.socket.linger = 1000
    link.socket.context.term()
    return 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
