import numpy as np
from numpy.testing import assert_allclose

from foreword.engine.core.scored import Scored
from foreword.engine.evaluation.plot import POINTS, Curves


def test_curves_keep_true_means_in_bounded_memory():
    curves, bits = Curves(["kn"]), np.arange(10_000.0)
    for part in np.array_split(-bits * np.log(2), 37):
        curves.add(Scored(None, part, 2 * part[:, None], np.ones((len(part), 1))))
    middles, means, weights = curves.means()
    assert POINTS // 2 <= len(middles) <= POINTS
    assert_allclose(means, np.outer(middles - 0.5, [1, 2]))
    assert_allclose(weights, 1)
