"""Learns what a log's sessions do, and says what is wrong with one that has ended."""

import math
from collections import Counter
from dataclasses import dataclass, field

from foreword.engine.core.learner import Learner
from foreword.engine.logwatch.evidence import level_for, novelty
from foreword.engine.logwatch.kinds import Kinds
from foreword.engine.logwatch.levels import WARNING
from foreword.engine.logwatch.reports import SESSION, Finding, Settings, listed
from foreword.engine.logwatch.rhythm import first_followed
from foreword.engine.logwatch.session_counts import Oddity, Signature, UsualCounts, signature_of
from foreword.engine.logwatch.token_model import surprises

END = 0
"""Stands for a session's start and its end among the numbers of its kinds."""
_FEWEST, _MOST_CHANCES = 100, 20_000
"""The bounds on the sessions that count as a day's."""
_HABITS = 20, 200, 2000
"""Sessions that make one oddity usual: lines added, lines lacking, and no usual end."""
_MOST_FAULTS = 1000
_RARELY = 0.01


@dataclass(slots=True, eq=False)
class Session:
    """The lines that have one id. `tick` is when the last came, and `text` is its start."""

    source: str
    key: bytes
    began: float
    tick: float = 0.0
    steps: list[int] = field(default_factory=list)
    name: str = ""
    text: str = ""
    line: int = 0
    learnt: int = 0
    """How many of its steps it had when it was counted as usual."""
    reported: bool = False


@dataclass(frozen=True)
class _Ended:
    index: int
    session: Session
    steps: list[int]
    firsts: list[tuple[int, float, str]]
    """For each step that had never followed the one before: its place, bits and usual kind."""
    level: float


class SessionJudge:
    """Judges counts by the usual sessions', and order by the engine, which reads each as a line."""

    def __init__(self, settings: Settings, kinds: Kinds, model: Learner) -> None:
        self._settings, self._kinds, self.model = settings, kinds, model
        self.usual, self.followers = UsualCounts(), dict[int, dict[int, int]]()
        self.faults, self.count = Counter[Signature](), 0
        self._ended, self._found = list[_Ended](), list[tuple[int, Finding]]()

    def share(self, last: int, kind: int) -> float:
        """Return how much of what has followed one kind is another."""
        followers = self.followers.get(last, {})
        return followers.get(kind, 0) / max(sum(followers.values()), 1)

    def _is_unfinished(self, session: Session) -> bool:
        last = session.steps[-1]
        return last in self.followers and self.share(last, END) < _RARELY

    def lacks_start(self, session: Session) -> bool:
        return bool(self.count) and self.share(END, session.steps[0]) < _RARELY

    def starts_anew(self, ended: Session, kind: int) -> bool:
        """Say whether a line shows that an id has been used again, as a process's may be."""
        starts = self.followers.get(END, {}).get(kind, 0)
        return bool(ended.learnt) and 2 * starts > sum(self.followers.get(kind, {}).values())

    def resume(self, session: Session) -> None:
        """Take back a session that has gone on after it had seemed to end."""
        if session.learnt:
            self.usual.add(signature_of(session.steps[: session.learnt]), -1)
            session.learnt = 0

    def judge(self, session: Session, index: int, is_over: bool, silent: bool) -> None:
        """Judge a session, and learn it if it `is_over` and is usual. Call `findings` after."""
        settings, signature = self._settings, signature_of(session.steps)
        turns = math.gcd(*(uses for _, uses in signature)) if signature[1:] else 1
        if turns > 1 and tuple((k, uses // turns) for k, uses in signature) in self.usual:
            return None  # Its id has served several whole sessions, as an account's may.
        chances = float(min(max(self.count, _FEWEST), _MOST_CHANCES))
        level = level_for(chances, settings.false_alarms, settings.sensitivity)
        if not silent and signature not in self.usual:
            odd = self.usual.oddities(signature, self._kinds.by_number)
            sure = [e for e in odd if e.bits >= level and (is_over or _is_excess(e))]
            gravity = 2 if self._is_unfinished(session) else int(not all(map(_is_excess, sure)))
            if sure and not self._is_habit(signature, _HABITS[gravity]):
                return self._report(session, index, *self._explained(session, sure))
        if session.reported or not is_over:
            return None
        stopped = not silent and self._stopped(session, level)
        if stopped and not self._is_habit(signature, _HABITS[2]):
            return self._report(session, index, *stopped)
        self.usual.add(signature)
        self.count, session.learnt = self.count + 1, len(session.steps)
        firsts, last = [], END
        for place, kind in enumerate([*session.steps, END]):
            if kind in (followers := self.followers.setdefault(last, {})):
                followers[kind] += 1
            elif (settled := first_followed(followers, kind)) > 1 and not silent:
                usual = max(followers, key=followers.__getitem__)
                firsts.append((place, math.log2(settled), self._named(usual)))
            last = kind
        self._ended.append(_Ended(index, session, [*session.steps], firsts, level))
        return None

    def _stopped(self, session: Session, level: float) -> tuple[float, str, str, str] | None:
        """Explain a session that has ended where none has before, though no count is odd.

        That happens where sessions branch, since then no one step is sure to follow.
        """
        followers = self.followers.get(last := session.steps[-1], {})
        counts = [*followers.values()]
        bits = novelty(float(sum(counts)), float(len(counts)), float(counts.count(1)))
        if END in followers or bits < level:
            return None
        usual = listed([*map(self._named, sorted(followers, key=lambda e: -followers[e]))])
        why = f"never finished: it stopped at {self._named(last)}; expected {usual}"
        return bits, why, usual, self._named(END)

    def _is_habit(self, signature: Signature, after: int) -> bool:
        if len(self.faults) >= _MOST_FAULTS:
            self.faults = Counter(dict(self.faults.most_common(_MOST_FAULTS // 2)))
        self.faults[signature] += 1
        return not self._settings.comparing and self.faults[signature] > after

    def findings(self) -> list[tuple[int, Finding]]:
        """Have the engine read the sessions that were learnt, and return all that was found."""
        if self._ended:
            tokens = [token for each in self._ended for token in (*map(str, each.steps), "\n")]
            bits, start = surprises(self.model, "sessions", tokens), 0
            for each in self._ended:
                for place, more, usual in each.firsts:
                    if (score := bits[start + place] + more) >= each.level:
                        last, kind = map(self._named, [END, *each.steps, END][place : place + 2])
                        why = f"{kind} came straight after {last if place else 'its start'}"
                        why += f"; expected {usual}"
                        self._report(each.session, each.index, score, why, usual, kind)
                start += len(each.steps) + 1
            self._ended.clear()
            for gone in self.followers.keys() - self._kinds.by_number.keys() - {END}:
                del self.followers[gone]
        found, self._found = self._found, []
        return found

    def _named(self, number: int) -> str:
        kind = self._kinds.by_number.get(number)
        return f'"{kind.message}"' if kind else "another line" if number else "its end"

    def _explained(self, session: Session, odd: list[Oddity]) -> tuple[float, str, str, str]:
        """Return the score, the reason, and what was usual and is now."""
        worst = max(odd, key=lambda each: (not each.beside, each.bits))
        name, last = self._named(worst.kind), session.steps[-1]
        usual = listed([*map(str, worst.usual)]) or "1 or more"
        if not worst.uses and self._is_unfinished(session):
            why = f"never finished: it stopped at {self._named(last)}, without {name}"
        elif not worst.uses:
            why = f"skipped {name}"
        elif worst.others:
            why = f"has {name}, which hardly any other has had"
        elif worst.usual == [0]:
            others = f"with {self._named(worst.beside)} " if worst.beside else ""
            why = f"has {name}, which no other {others}has had"
        else:
            why = f"has {name} {worst.uses} times; expected {usual}"
        return worst.bits, why, f"{usual} of {name}", f"{worst.uses} of {name}"

    def _report(
        self, session: Session, index: int, score: float, why: str, usual: str, now: str
    ) -> None:
        if session.name and not session.reported:
            found = Finding(SESSION, score, why, key=f"session\n{why}", level=WARNING)
            found.text, found.line, found.session = session.text, session.line, session.name
            found.usual, found.now = usual, now
            self._found.append((index, found))
        session.reported = True


def _is_excess(oddity: Oddity) -> bool:
    """Say whether more lines could not put it right."""
    return bool(oddity.usual) and oddity.uses > oddity.usual[-1]
