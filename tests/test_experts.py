"""The built-in experts keep the promises of `Expert`."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from foreword.engine.config.settings import Settings
from foreword.engine.core.expert_pool import outputs_of
from foreword.engine.experts.builders import COUNTING_SPECS, as_expert
from foreword.engine.experts.windows import WINDOW
from foreword.protocol.spec import Outputs
from foreword.workers import registry
from foreword.workers.contract import CHECKS, Subject
from foreword.workers.neural.settings import SPEC
from tests.support import VARIANTS, texts, tiny_expert, zipf


class Words(list):
    def widths(self):
        return np.int32([-7, 1, -3, 2, -9])


def counting(name, experts=("kn", "cache"), **options):
    spec, chosen = COUNTING_SPECS[name], Settings(experts=experts, **options)
    outputs = outputs_of(chosen, {})
    columns = [*outputs[name].columns, *(outputs["counts"].columns if chosen.unsmoothed else ())]

    def build(context):
        return as_expert(spec.build(chosen, Words(range(context.known)), None))

    return Subject(build, SPEC, Outputs(columns, outputs[name].signals))


def neural(name, changes):
    outputs = registry.outputs(registry.complete(name, changes))
    return Subject(lambda c: tiny_expert(name, c.known, **changes), SPEC, outputs)


SUBJECTS = {
    "kn": counting("kn", order=4),
    "kn as KenLM": counting("kn", pretokenized=True),
    "kn of order 1": counting("kn", order=1),
    "kn with counts": counting("kn", ("kn", "counts"), order=3),
    "cache": counting("cache", pretokenized=True),
    "cache with line ends": counting("cache"),
} | {label: neural(*variant) for label, variant in VARIANTS.items()}
pytestmark = pytest.mark.parametrize("subject", SUBJECTS.values(), ids=SUBJECTS)


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)
@settings(max_examples=20)
@given(ids=texts, seed=st.integers(0, 999))
def test_contract(subject, check, ids, seed):
    check(subject, ids, np.random.default_rng(seed))


def test_cutting_a_text_longer_than_any_window(subject):
    ids, cut = zipf(0, WINDOW + 900, words=500), subject.build()
    parts = [subject.score(cut, part) for part in np.array_split(ids, 77)]
    subject.assert_same(parts, [subject.score(subject.build(), ids)])


def test_it_learns_a_pattern(subject):
    probs = subject.score(subject.build(), np.tile(np.int32([2, 3, 2, 4, 1]), 600)).probs[-50:]
    probs = probs[:, -2 if subject is SUBJECTS["cache with line ends"] else -1]
    unigram = subject is SUBJECTS["kn of order 1"]
    assert_allclose(np.exp(np.log(probs).mean()), 0.264 if unigram else 1, rtol=0.1)
