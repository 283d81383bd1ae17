"""A `foreword serve` process, or with `--servers` a `cluster`, for the tools and the tests."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Self

FOREWORD = [sys.executable, "-P", "-m", "foreword"]
ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(__file__).resolve().parents[2])}


class Server:
    """Listens on sockets of its own unless told otherwise, and is killed when its block ends."""

    def __init__(self, state: Path, *flags: str) -> None:
        self._sockets = tempfile.TemporaryDirectory()  # Their paths must be short.
        self.state, self._flags = state, ["--bind", f"ipc://{self._sockets.name}/requests", *flags]
        self._command = "cluster" if "--servers" in flags else "serve"
        self._stderr = tempfile.TemporaryFile("a+")  # noqa: SIM115
        self.endpoints: dict[str, str] = {}

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self._stderr.close()
        self._sockets.cleanup()

    def launch(self) -> None:
        """On the same endpoints as before, if it has run before."""
        again = [f"--{name}={endpoint}" for name, endpoint in self.endpoints.items()]
        command = [*FOREWORD, self._command, "--state", str(self.state), *self._flags, *again]
        self.process = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=self._stderr, text=True, env=ENVIRONMENT
        )

    def start(self) -> None:
        self.launch()
        assert self.process.stdout
        ready, *endpoints = self.process.stdout.readline().split() or [""]
        if ready != "ready":
            raise RuntimeError(f"the server did not start:\n{self.notices()}")
        self.endpoints = dict(each.split("=", 1) for each in endpoints)

    def kill(self) -> None:
        with self.process:
            self.process.kill()

    def stop(self) -> int:
        with self.process:
            self.process.terminate()
            return self.process.wait(120)

    def notices(self) -> str:
        self._stderr.seek(0)
        return self._stderr.read()
