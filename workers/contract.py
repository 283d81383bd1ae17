"""The promises of `Expert`, as checks that any expert can be put through."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.testing import assert_allclose, assert_array_less

from foreword.protocol import trees
from foreword.protocol.expert import Expert, ExpertContext, TokenBatch, check_scores, joined
from foreword.protocol.messages import BREAK, LINE_END, UNKNOWN, Forget, Ids, Probs, Scores, Text
from foreword.protocol.spec import ExpertSpec, Outputs
from foreword.workers import registry
from foreword.workers.host import build_expert


def _word(number: int) -> str:
    return {UNKNOWN: "unheard", LINE_END: "\n", BREAK: ""}.get(number, f"w{number}")


@dataclass(frozen=True)
class Subject:
    """A kind of expert under test. `tolerance` is relative; at 0, scores must agree to the bit."""

    factory: Callable[[ExpertContext], Expert]
    spec: ExpertSpec
    outputs: Outputs
    tolerance: float = 0.0

    def build(self, known: int = 2) -> Expert:
        words = ["", *map(_word, range(1, known))] if self.spec.needs_text else []
        return self.factory(ExpertContext("subject", known, words, pretokenized=True))

    def batch(self, runs: Sequence[tuple[int, Ids]]) -> TokenBatch:
        streams = np.array([stream for stream, _ in runs], np.int64)
        lengths = np.array([len(ids) for _, ids in runs], np.int32)
        ids = np.concatenate([ids for _, ids in runs]).astype(np.int32)
        words = tuple(map(_word, ids.tolist())) if self.spec.needs_text else ()
        written = tuple(" " + word if word.strip() else word for word in words)
        return TokenBatch(streams, lengths, ids, text=Text(words, written, np.zeros(len(words))))

    def score(self, expert: Expert, ids: Ids, learn: bool = True, stream: int = 0) -> Scores:
        scores = expert.score(self.batch([(stream, ids)]), learn)
        check_scores(scores, self.spec, self.outputs, len(ids))
        return scores

    def predict(self, expert: Expert, known: int, stream: int = 0) -> Scores:
        scores = expert.predict(stream)
        check_scores(scores, self.spec, self.outputs, 0, known)
        assert_allclose(scores.probs.sum(axis=0), 1, 1e-5, err_msg="a column must sum to 1")
        return scores

    def assert_same(self, actual: Sequence[Scores], expected: Sequence[Scores]) -> None:
        ours, theirs = joined(actual), joined(expected)
        assert_allclose(ours.probs, theirs.probs, self.tolerance)
        assert_allclose(ours.signals, theirs.signals, self.tolerance, self.tolerance)


def _cut(ids: Ids, rng: np.random.Generator) -> list[Ids]:
    """Cut a text at random. Some parts may be empty."""
    edges = sorted(rng.integers(len(ids) + 1, size=rng.integers(1, 8)).tolist())
    return [ids[start:stop] for start, stop in pairwise([0, *edges, len(ids)])]


def _known_after(ids: Ids) -> int:
    return int(ids.max(initial=LINE_END)) + 1


def _candidates(subject: Subject, expert: Expert, known: int) -> Probs:
    """Score every known id as the next of stream 0."""
    rows = []
    for number in range(known):
        expert.copy_stream(0, 1)
        rows.append(subject.score(expert, np.array([number]), False, 1))
    return joined(rows).probs


def tokens_are_scored_before_they_are_learnt(
    s: Subject, ids: Ids, rng: np.random.Generator
) -> None:
    """Each score comes from a distribution that was made before the token."""
    closed, frozen_from = rng.random() < 0.5, rng.integers(2 * len(ids))
    known = _known_after(ids) + 2 if closed else 2
    expert = s.build(known)
    for t, number in enumerate(np.where(ids == 3, UNKNOWN, ids) if closed else ids):
        before, learn = s.predict(expert, known), bool(t < frozen_from)
        scored_as = number if number < known else UNKNOWN
        if s.spec.spells and t % 20 == 0:  # Its prediction may be an estimate.
            assert_array_less(_candidates(s, expert, known).sum(axis=0), 1 + 1e-5)
        scores = s.score(expert, np.array([number if learn else scored_as]), learn)
        if not s.spec.spells:
            assert_allclose(scores.probs[0], before.probs[scored_as], max(s.tolerance, 1e-4))
        assert_allclose(scores.signals, before.signals, 1e-4, max(s.tolerance, 1e-6))
        known += learn and number == known


def cutting_the_text_changes_nothing(s: Subject, ids: Ids, rng: np.random.Generator) -> None:
    whole, cut = s.build(), s.build()
    for text, learn in (ids, True), (ids[::-1], False):
        parts = [s.score(cut, part, learn) for part in _cut(text, rng)]
        s.assert_same(parts, [s.score(whole, text, learn)])


def later_text_changes_no_earlier_score(s: Subject, ids: Ids, rng: np.random.Generator) -> None:
    place = rng.integers(len(ids))
    other = np.concatenate([ids[:place], np.full(20, LINE_END)])
    both = [s.score(s.build(), text) for text in (ids, other)]
    s.assert_same(*([Scores(each.probs[:place], each.signals[:place])] for each in both))


def scoring_and_predicting_teach_nothing(s: Subject, ids: Ids, rng: np.random.Generator) -> None:
    calm, disturbed, known = s.build(), s.build(), 2
    for part in np.array_split(ids, 3):
        other = np.where(ids < known, ids, UNKNOWN)
        s.score(disturbed, np.append(BREAK, rng.permutation(other)), False, stream=1)
        s.predict(disturbed, known)
        s.assert_same([s.score(disturbed, part)], [s.score(calm, part)])
        known = max(known, _known_after(part))


def streams_may_share_a_batch(s: Subject, ids: Ids, rng: np.random.Generator) -> None:
    runs, apart = [(i % 3, part) for i, part in enumerate(_cut(ids, rng))], s.build()
    expected = [s.score(apart, part, True, stream) for stream, part in runs]
    s.assert_same([s.build().score(s.batch(runs), True)], expected)


def streams_are_copied_and_closed(s: Subject, ids: Ids, rng: np.random.Generator) -> None:
    expert, probe = s.build(), rng.permutation(ids)
    for stream in 0, 3, 4:
        s.score(expert, ids, True, stream)
    expert.copy_stream(0, 1)
    s.assert_same([s.score(expert, probe, False, 1)], [s.score(expert, probe, False, 0)])
    expert.close_stream(3)
    expert.close_stream(5)
    expert.copy_stream(6, 4)
    fresh = s.score(expert, probe, False, 7)
    s.assert_same([s.score(expert, probe, False, stream) for stream in (3, 4)], [fresh, fresh])


def a_saved_expert_goes_on_as_the_original(s: Subject, ids: Ids, rng: np.random.Generator) -> None:
    original, place = s.build(), rng.integers(len(ids) + 1)
    s.score(original, ids[:place], True, 1)
    saved = original.save()
    # What was saved is a copy, so the original may go on before it is written.
    later = [(stream, text) for stream in (1, 0) for text in (ids[place:], ids)]
    expected = [s.score(original, text, True, stream) for stream, text in later]
    restored = s.build(_known_after(ids[:place]))
    restored.load(trees.unpack(b"".join(trees.pack(saved))))
    s.assert_same([s.score(restored, text, True, stream) for stream, text in later], expected)


def a_context_is_read_before_a_prediction(s: Subject, ids: Ids, rng: np.random.Generator) -> None:
    expert, context = s.build(), rng.permutation(ids)
    s.score(expert, ids)
    both = expert.predict_after(s.batch([(0, context)]))
    s.assert_same([both], [s.score(expert, context, False), s.predict(expert, _known_after(ids))])


def words_can_be_forgotten(s: Subject, ids: Ids, rng: np.random.Generator) -> None:
    """Word 2 goes, and the newest takes its id. Then counts fade, and new words come."""
    ids = np.append(ids, _known_after(ids) + np.arange(2))
    expert, known = s.build(), _known_after(ids) - 1
    s.score(expert, np.append(ids, rng.permutation(ids)))
    new_ids = np.arange(known + 1, dtype=np.int32)
    new_ids[[2, known]] = UNKNOWN, 2
    for request in Forget(new_ids, 1.0), Forget(np.empty(0, np.int32), 0.5):
        expert.forget(request)
        s.predict(expert, known)
    s.score(expert, ids)
    s.predict(expert, known + 1)


CHECKS = [
    tokens_are_scored_before_they_are_learnt,
    cutting_the_text_changes_nothing,
    later_text_changes_no_earlier_score,
    scoring_and_predicting_teach_nothing,
    streams_may_share_a_batch,
    streams_are_copied_and_closed,
    a_saved_expert_goes_on_as_the_original,
    a_context_is_read_before_a_prediction,
    words_can_be_forgotten,
]
"""Each takes a text of ids in order of first sight, and raises if the expert breaks a promise."""


def _text(length: int, rng: np.random.Generator) -> Ids:
    ids = {-1: UNKNOWN, 0: LINE_END}
    words = (rng.zipf(1.3, length) % 30).tolist()
    return np.array([ids.setdefault(word, len(ids)) for word in words], np.int32)


def check_expert(
    kind: str,
    settings: dict[str, Any] | None = None,
    *,
    tolerance: float = 0.0,
    lengths: Sequence[int] = (1, 7, 60, 300),
) -> None:
    """Put an installed kind of expert through every check, on seeded texts of these lengths.

    It raises `AssertionError`, which names the promise that was broken. An expert that rounds
    differently in batches of different sizes needs a relative `tolerance`.
    """
    recipe = registry.complete(kind, settings or {})
    spec, outputs = registry.find(recipe["model"]), registry.outputs(recipe)
    subject = Subject(lambda context: build_expert(recipe, context), spec, outputs, tolerance)
    for check in CHECKS:
        for length in lengths:
            rng = np.random.default_rng(length)
            try:
                check(subject, _text(length, rng), rng)
            except Exception as error:
                promise = check.__name__.replace("_", " ")
                raise AssertionError(f"{kind} fails '{promise}' on {length} tokens") from error
