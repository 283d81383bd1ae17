"""Foreword: a language model that learns while it reads. The names here are its public ones."""

from importlib import import_module
from typing import TYPE_CHECKING

from foreword.protocol.errors import ForewordError, InputError, Refused, Unreachable

__version__ = "0.1.0"
__all__ = ["AsyncClient", "Client", "ForewordError", "InputError", "Refused", "Unreachable"]

if TYPE_CHECKING:
    from foreword.protocol.client import AsyncClient, Client
else:

    def __getattr__(name: str) -> object:
        """The clients are loaded on first use, so that every process does not wait for asyncio."""
        if name not in __all__:
            raise AttributeError(f"module 'foreword' has no attribute '{name}'")
        return getattr(import_module("foreword.protocol.client"), name)
