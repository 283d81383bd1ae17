"""Lets the tools run from a checkout, with nothing activated."""

import os
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def enter() -> None:
    """Use this checkout's code and, outside a virtual environment, its `.venv` if it has one."""
    python = ROOT / ".venv" / "bin" / "python"
    if (
        sys.prefix == sys.base_prefix
        and (ROOT / ".venv" / "pyvenv.cfg").exists()
        and python.exists()
    ):
        os.execv(python, [str(python), *sys.argv])
    sys.path.insert(0, str(ROOT))
