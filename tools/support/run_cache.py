"""Commands whose JSON output and running time are kept, so that a long series can be resumed."""

import json
import shlex
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Any

from tools.support.server import ENVIRONMENT, FOREWORD


class Runs:
    """They run in `folder`, and `runs.json` there holds the results."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._path, self._lock = folder, folder / "runs.json", threading.Lock()
        self._done = json.loads(self._path.read_text()) if self._path.exists() else {}

    def kept(self, name: str, measure: Any) -> dict[str, Any]:
        """What `measure` returns, with the `seconds` that it took."""
        if name not in self._done:
            print(name, file=sys.stderr, flush=True)
            began = time.monotonic()
            result = measure() | {"seconds": time.monotonic() - began}
            with self._lock:
                self._done[name] = result
                self._path.with_suffix(".new").write_text(json.dumps(self._done, indent=1))
                self._path.with_suffix(".new").replace(self._path)
        return dict(self._done[name])

    def foreword(self, arguments: str) -> dict[str, Any]:
        def measure() -> Any:
            command = [*FOREWORD, *shlex.split(arguments), "--json"]
            done = subprocess.run(
                command, cwd=self.folder, env=ENVIRONMENT, capture_output=True, text=True
            )
            if done.returncode:
                sys.exit(f"foreword {arguments}:\n{done.stderr}")
            return json.loads(done.stdout)

        return self.kept(f"foreword {arguments}", measure)
