"""Scores each record of a log, decides which to show, and then learns from it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from foreword.engine.core.learner import Learner
from foreword.engine.logwatch.kinds import Kind, Kinds
from foreword.engine.logwatch.reports import FLOOD, NEW, ORDER, REPORTS, Finding, Mark, Settings
from foreword.engine.logwatch.rhythm import GAP, Burst, Rhythm
from foreword.engine.logwatch.thresholds import Threshold
from foreword.engine.logwatch.token_model import new_model, surprises
from foreword.engine.logwatch.wording import Wording

WARM_UP = 200
"""Lines that are only learnt."""
_BITS_PER_MISS = 0.7
"""An order scores at most this for each time that it would have come by chance, and did not."""
_SETTLING = 3
"""Records after a finding in which the order is not judged, since that finding upset it."""
_SHOWN_WORDS = 12
_MOST_SOURCES = 1000


@dataclass
class Verdicts:
    """The scores of a run of records, and the findings to show."""

    scores: list[float]
    shown: dict[int, Finding] = field(default_factory=dict)
    """The finding of each record that is to be shown, by the record's index."""


@dataclass
class Trail:
    """Where one source's sequence of kinds stands."""

    last: Kind | None = None
    settled: int = 0
    """The time from which its order is judged again."""


class Detector:
    """One model of any sources of records. Its results do not depend on how they are cut."""

    def __init__(
        self, settings: Settings, wording: Wording | None = None, sequence: Learner | None = None
    ) -> None:
        self.wording = wording or Wording(Kinds(), new_model(), {})
        self.sequence = sequence or new_model()
        """A model that reads each record as one token, its kind, in a stream for each source."""
        self.thresholds = {each: Threshold(each, settings.sensitivity) for each in REPORTS}
        self.trails = dict[str, Trail]()
        self.now = 0
        """How many records it has read."""
        self.warm_up = WARM_UP
        """How many more lines are only learnt."""
        self.open_bursts = dict[str, list[Burst]]()
        """By source, the bursts that its next records may add to."""
        self._reports = settings.reports

    def read(self, records: Sequence[str], source: str, silent: bool = False) -> Verdicts:
        """Judge and learn a source's next records, of which there must be some."""
        trail = self._trail(source)
        kinds, findings = self.wording.read(records, self.now)
        bits = surprises(self.sequence, source, [each.token for each in kinds])
        verdicts, rarity = Verdicts([]), float(NEW in self._reports)
        start = self.now
        now, before, score = self.now, trail.last, verdicts.scores.append
        for index, kind in enumerate(kinds):
            now += 1
            rhythm = kind.rhythm
            if before and kind.number in (followers := before.rhythm.followers):
                followers[kind.number] += 1
            elif before and (order := self._order(before, kind, bits[index], now, trail)):
                order.marks = [
                    Mark((0, len(records[index])), each.expected) for each in order.marks
                ]
                findings.setdefault(index, []).append(order)
            before, burst = kind, rhythm.burst
            if now - burst.last > GAP:
                burst = rhythm.start_burst(now)
            burst.last = now
            burst.count += 1
            rhythm.count += 1
            if burst.count >= rhythm.notable and (flood := _flood(rhythm)):
                findings.setdefault(index, []).append(flood)
            score(rarity / rhythm.count)
            if index in findings:
                self.now = now
                self._judge(findings[index], trail, index, verdicts)
            if self.warm_up:
                self.warm_up = max(self.warm_up - records[index].count("\n") - 1, 0)
        self.now, trail.last = now, before
        self._pause_others(source, kinds, start)
        if silent:
            verdicts.shown.clear()
        return verdicts

    def _pause_others(self, source: str, kinds: Sequence[Kind], start: int) -> None:
        """Move other sources' bursts on by the records since `start`, which are no gap in them."""
        latest = [*self.open_bursts.pop(source, ()), *(each.rhythm.burst for each in kinds[-GAP:])]
        for burst in _distinct(each for some in self.open_bursts.values() for each in some):
            if start - GAP < burst.last <= start:
                burst.first, burst.last = burst.first + len(kinds), burst.last + len(kinds)
        self.open_bursts[source] = _distinct(each for each in latest if self.now - each.last < GAP)

    def _trail(self, source: str) -> Trail:
        """Return a source's trail, as the latest used. A new one may replace the oldest."""
        if not (trail := self.trails.pop(source, None)):
            trail = Trail()
            if len(self.trails) >= _MOST_SOURCES:
                del self.trails[oldest := next(iter(self.trails))]
                self.sequence.close(oldest)
        self.trails[source] = trail
        return trail

    def _order(
        self, before: Kind, kind: Kind, bits: float, now: int, trail: Trail
    ) -> Finding | None:
        """Learn that one kind has followed another for the first time, and say if that is odd."""
        followers = before.rhythm.followers
        usual = self.wording.kinds.by_number.get(
            max(followers, key=followers.__getitem__, default=0)
        )
        misses = before.rhythm.first_followed_by(kind.number, kind.rhythm, now)
        if misses < 1 or now < trail.settled:
            return None
        expected = [self._message(usual)] if usual else []
        why = f'never came after "{self._message(before)}"'
        why += "".join(f'; expected "{each}"' for each in expected)
        return Finding(ORDER, min(bits, _BITS_PER_MISS * misses), why, [Mark((0, 0), expected)])

    def _message(self, kind: Kind) -> str:
        words = self.wording.kinds.places.template(kind.words)[kind.header :] or [*kind.words]
        if len(words) > _SHOWN_WORDS:  # Its end may be all that tells it from another.
            words[_SHOWN_WORDS - 4 : -3] = "…"
        return " ".join(words)

    def _judge(self, found: list[Finding], trail: Trail, index: int, verdicts: Verdicts) -> None:
        """Score a record by its findings, and show the first that passes its threshold."""
        for each in sorted(found, key=lambda each: (REPORTS.index(each.report), -each.score)):
            threshold = self.thresholds[each.report]
            passes = threshold.passes(each.score, self.now)
            if each.score >= threshold.lowest and each.report in (NEW, ORDER):
                trail.settled = self.now + 1 + _SETTLING
            if passes and each.report == FLOOD and each.burst:
                each.burst.flooded = True
            if each.report in self._reports:
                verdicts.scores[index] = max(verdicts.scores[index], each.score)
                if passes and not self.warm_up:
                    verdicts.shown.setdefault(index, each)


def _distinct(bursts: Iterable[Burst]) -> list[Burst]:
    """Return each burst once. Two may be equal and still be of different kinds."""
    return [*{id(each): each for each in bursts}.values()]


def _flood(rhythm: Rhythm) -> Finding | None:
    if not (score := rhythm.flood_score()):
        return None
    why = f"usually 1 line in {rhythm.burst.first / rhythm.usual:,.0f}"
    return Finding(FLOOD, score, why, burst=rhythm.burst)
