"""Foreword: a language model that learns while it reads. The names here are its public ones."""

import logging
from importlib import import_module
from typing import TYPE_CHECKING

from foreword.engine.sentences.kenlm_types import (
    ARPALoadComplain,
    Config,
    FullScoreReturn,
    LoadMethod,
    State,
)
from foreword.protocol.errors import ForewordError, InputError, Refused, Unreachable

__version__ = "0.3.0"
__all__ = [
    "ARPALoadComplain",
    "AsyncClient",
    "Client",
    "Config",
    "Drafter",
    "ForewordError",
    "FullScoreReturn",
    "InputError",
    "LanguageModel",
    "LlamaDrafter",
    "LoadMethod",
    "Model",
    "Predictor",
    "Refused",
    "State",
    "Stream",
    "Suggestion",
    "Unreachable",
]

logging.getLogger("foreword").addHandler(logging.NullHandler())

if TYPE_CHECKING:
    from foreword.engine.drafting.drafter import Drafter
    from foreword.engine.drafting.for_llama_cpp import LlamaDrafter
    from foreword.engine.model import LanguageModel, Model
    from foreword.engine.model_stream import Stream
    from foreword.engine.suggest.predictor import Predictor
    from foreword.engine.suggest.ranking import Suggestion
    from foreword.protocol.client import AsyncClient, Client
else:

    def __getattr__(name: str) -> object:
        """Classes are loaded on first use, so that no process waits for what it does not need."""
        if name not in __all__:
            raise AttributeError(f"module 'foreword' has no attribute '{name}'")
        homes = {
            "Client": "protocol.client",
            "AsyncClient": "protocol.client",
            "Drafter": "engine.drafting.drafter",
            "LlamaDrafter": "engine.drafting.for_llama_cpp",
            "Model": "engine.model",
            "LanguageModel": "engine.model",
            "Stream": "engine.model_stream",
        }
        return getattr(
            import_module(f"foreword.{homes.get(name, 'engine.suggest.predictor')}"), name
        )
