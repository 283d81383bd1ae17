"""Foreword: a language model that learns while it reads. The names here are its public ones."""

from foreword.protocol.client import AsyncClient, Client
from foreword.protocol.errors import ForewordError, InputError, Refused, Unreachable

__version__ = "0.1.0"
__all__ = ["AsyncClient", "Client", "ForewordError", "InputError", "Refused", "Unreachable"]
