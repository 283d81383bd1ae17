"""Converts log loss to perplexity. Importing this loads no numerical library."""

import math
import sys


def perplexity(nats_per_token: float) -> float:
    """Return the perplexity, capped at the largest float, which long unknown words can exceed."""
    return math.exp(min(nats_per_token, math.log(sys.float_info.max)))
