"""An expert in a worker process: starting it, talking to it and stopping it."""

import os
import secrets
import subprocess
import sys
from collections.abc import Callable
from typing import TypeVar

import zmq

from foreword.protocol import sockets
from foreword.protocol.errors import WorkerError
from foreword.protocol.messages import (
    Failed,
    Hello,
    Message,
    Predict,
    Read,
    Ready,
    Scores,
    Setup,
    decode,
    encode,
)

_ONE_THREAD = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"], "1"
)
"""Workers run side by side, and the number of threads would change how sums are rounded."""
_POLL_MS = 100

Reply = TypeVar("Reply", bound=Message)


class RemoteHost:
    """Starts a worker. Call `wait_ready` before the first request, and `close` in any case.

    The worker is known by a secret that it reads from its standard input, so another local process
    can neither receive its text nor answer for it. It exits when that input closes, which happens
    even if this process is killed.
    """

    def __init__(self, setup: Setup, waiting: Callable[[], None] = lambda: None) -> None:
        self._waiting = waiting
        self._setup, self._identity = setup, secrets.token_hex().encode()
        self._socket, endpoint = sockets.listen()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "foreword.workers", setup.expert, endpoint],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            bufsize=0,
            env=os.environ | _ONE_THREAD | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # Ctrl-C is for the coordinator.
        )
        assert self._process.stdin
        self._process.stdin.write(self._identity + b"\n")

    def wait_ready(self) -> str:
        """Returns the device that the worker runs on."""
        self._receive(Hello)
        self.submit(self._setup)
        return self._receive(Ready).device

    def submit(self, request: Setup | Read | Predict) -> None:
        try:
            self._socket.send_multipart([self._identity, encode(request)])
        except zmq.ZMQError:
            while True:  # The worker has gone. Its last message or its status says why.
                self.collect()

    def collect(self) -> Scores:
        return self._receive(Scores)

    def _receive(self, kind: type[Reply]) -> Reply:
        worker = f"the {self._setup.expert} worker"
        while True:
            status = self._process.poll()
            if self._socket.poll(_POLL_MS):
                sender, *frames = self._socket.recv_multipart()
                if sender == self._identity:
                    break
            elif status is not None:
                cause = f"was killed by signal {-status}" if status < 0 else f"exited with {status}"
                raise WorkerError(f"{worker} {cause}")
            self._waiting()
        reply = decode(frames[0])
        if not isinstance(reply, kind):
            reason = reply.reason if isinstance(reply, Failed) else "it answered out of turn"
            raise WorkerError(f"{worker} failed: {reason}")
        return reply

    def close(self) -> None:
        """A worker holds nothing that outlives it, so there is nothing to wait for."""
        with self._process:
            self._process.kill()
        self._socket.close()
