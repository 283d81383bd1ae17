"""What another package needs to write an expert. These names are public."""

from foreword.protocol.expert import Expert, ExpertContext, TokenBatch, renumbered
from foreword.protocol.messages import BREAK, LINE_END, UNKNOWN, Forget, Scores, Text
from foreword.protocol.spec import ExpertSpec, Outputs

__all__ = [
    "BREAK",
    "LINE_END",
    "UNKNOWN",
    "Expert",
    "ExpertContext",
    "ExpertSpec",
    "Forget",
    "Outputs",
    "Scores",
    "Text",
    "TokenBatch",
    "renumbered",
]
