"""Measures of surprise. Importing this loads no numerical library."""

import math
import sys


def perplexity(nats_per_token: float) -> float:
    """Stops at the largest float, which a few very long unknown words can pass."""
    return math.exp(min(nats_per_token, math.log(sys.float_info.max)))
