"""The weights that a cluster's servers average, and changes to them at a byte for each number.

A model's weights are a tree of matrices. Those under `rows` have a row for each of its `ids`, or of
its `words` once they leave the engine. Those under `layers` belong to no word. A *shift* is such a
tree with each matrix `quantised`.
"""

import numpy as np

from foreword.protocol.messages import Floats
from foreword.protocol.trees import Tree


def quantised(change: Floats) -> Tree:
    """Round a matrix to whole `steps`, with a scale for each row."""
    scales = np.abs(change).max(axis=1, keepdims=True, initial=0) / np.float32(127)
    steps = change / np.maximum(scales, np.float32(1e-30))
    return {"steps": np.rint(steps, out=steps).astype(np.int8), "scales": scales}


def restored(change: Tree) -> Floats:
    """Return the matrix that was `quantised`, as nearly as that kept it."""
    values: Floats = np.multiply(change["steps"], change["scales"], dtype=np.float32)
    return values
