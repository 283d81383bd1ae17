"""The built-in experts keep the promises of `Expert`."""

from dataclasses import replace
from functools import partial
from pkgutil import resolve_name

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from foreword.engine.config.settings import Settings
from foreword.engine.core.expert_pool import own_settings
from foreword.engine.experts.windows import WINDOW
from foreword.workers import registry
from foreword.workers.contract import CHECKS, Subject
from foreword.workers.neural.settings import SPEC
from tests.support import VARIANTS, texts, tiny_expert, zipf


def counting(name, experts=("kn", "cache"), **options):
    model = Settings(experts=experts, **options)
    spec, own = model.spec(name), own_settings(name, model, None)

    def build(context):
        widths = partial(np.int32, [-7, 1, -3, 2, -9])
        return resolve_name(spec.factory)(own, replace(context, widths=widths))

    return Subject(build, spec, spec.outputs(own))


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
