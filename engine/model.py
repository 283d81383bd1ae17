"""`foreword.Model`: scoring, learning and sampling in this process, by KenLM's conventions."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from foreword.engine.config.budget import parse_size, parse_tokens
from foreword.engine.config.loader import Flags, arpa_source
from foreword.engine.config.presets import PRESETS
from foreword.engine.config.settings import Settings
from foreword.engine.core.checkpoint import learner_from, open_learner, save_learner, snapshot_of
from foreword.engine.core.exports import export_arpa
from foreword.engine.core.mixer import Forecast, Mixed
from foreword.engine.core.streams import Learner
from foreword.engine.evaluation.perplexity import perplexity
from foreword.engine.guard import Guard
from foreword.engine.storage.directory import Directory, holds_state, read_state
from foreword.engine.text.sentences import Text, as_text, blocks, unwrapped
from foreword.engine.text.tokenise import new_tokeniser
from foreword.protocol import trees
from foreword.protocol.api import DEFAULT_STREAM
from foreword.protocol.errors import InputError
from foreword.protocol.keys import PathLike
from foreword.protocol.messages import BREAK, LINE_END, UNKNOWN, Probs
from foreword.workers.pretrained.settings import model_name

_SCRATCH, _BATCH = -1, 1 << 14


def _names(experts: Sequence[str]) -> tuple[str, ...]:
    return tuple(experts.split(",") if isinstance(experts, str) else experts)


class Model:
    """A language model: new, or loaded from a state directory or ARPA file. Threads may share it.

    >>> model = Model(experts=["kn"], order=3)
    >>> model.learn(["the cat sat", "the dog sat"])
    >>> round(model.score("the cat sat"), 2)
    -0.81
    """

    spelling: bool
    """Whether an unknown word's score includes its spelling. It may be changed at any time."""

    def __init__(
        self,
        path: PathLike | None = None,
        *,
        preset: str | None = None,
        experts: Sequence[str] | None = None,
        order: int | None = None,
        pretokenized: bool | None = None,
        memory: int | str | None = None,
        half_life: int | str | None = None,
        seed: int | None = None,
        spelling: bool | None = None,
        encoding: str = "utf-8",
        pretrained: PathLike | None = None,
        add_experts: Sequence[str] = (),
        drop_experts: Sequence[str] = (),
    ) -> None:
        if type(spelling) not in (bool, type(None)):
            raise InputError("'spelling' must be True, False or None")
        if preset is not None and preset not in PRESETS:
            raise InputError(f"'preset' must be one of {', '.join(PRESETS)}")
        if {type(order), type(seed)} - {int, type(None)}:
            raise InputError("'order' and 'seed' must be whole numbers")
        folder = Path(os.fsdecode(path)) if path is not None and os.path.isdir(path) else None
        arpa = None if path is None or folder else arpa_source(os.fsdecode(path), encoding)
        if arpa:
            experts = () if experts is None and not preset else experts
        given: dict[str, Any] = {
            "experts": None if experts is None else _names(experts),
            "order": order,
            "pretokenized": None if pretokenized is None and folder else pretokenized is not False,
            "memory": memory and parse_size(str(memory)),
            "half_life": half_life and parse_tokens(str(half_life)),
            "seed": seed,
        }
        flags = Flags(
            {key: value for key, value in given.items() if value is not None},
            preset=preset,
            arpa=arpa,
            pretrained=None if pretrained is None else model_name(os.fsdecode(pretrained)),
            add=_names(add_experts),
            drop=_names(drop_experts),
        )
        stored = read_state(folder) if folder else None
        settings = flags.settings(stored.tree["settings"] if stored else None, folder)
        # For each directory that is this model's, how many records it held.
        self._own_dirs = {folder.resolve(): stored.reach} if folder and stored else {}
        like_kenlm = settings.experts in (("kn",), ("arpa",))
        self.spelling = not like_kenlm if spelling is None else spelling
        self._use(open_learner(settings, stored, flags=flags, quiet=True))

    def _use(self, learner: Learner) -> None:
        self._learner, self._engine = learner, learner.engine
        self._guard = Guard(self._engine.drain)
        self._stream = self._learner.stream(DEFAULT_STREAM)
        self._ngrams = [each for each in self._engine.experts.counting if hasattr(each, "matches")]

    def __getstate__(self) -> tuple[bytes, bool]:
        """Serialise the model for `deepcopy` or another process. The copy owns no directory."""
        with self._guard():
            return b"".join(trees.pack(snapshot_of(self._learner))), self.spelling

    def __setstate__(self, state: tuple[bytes, bool]) -> None:
        packed, self.spelling = state
        tree = trees.unpack(packed)
        self._own_dirs = {}
        self._use(learner_from(Settings(**tree["settings"]), tree))

    @property
    def order(self) -> int:
        """Return the length of the model's longest n-grams, or 1 if it has none."""
        return max((each.order for each in self._ngrams), default=1)

    def __contains__(self, word: Text) -> bool:
        if isinstance(word, bytes):
            word = word.decode(errors="surrogateescape")
        return word in ("<s>", "</s>") or (word != "<unk>" and self._known(word))

    def learn(self, text: Text | Iterable[Text]) -> None:
        """Learn a string or an iterable of lines. Each is a sentence, with or without a newline."""
        if not isinstance(text, Iterable):
            raise InputError("'text' must be a string, or lines such as those of an open file")
        for block in blocks([text] if isinstance(text, str | bytes | bytearray) else text):
            with self._guard():
                self._learner.run(self._learner.read(self._stream, block, (), True, None))
        with self._guard():
            self._engine.drain()

    def score(self, sentence: Text, bos: bool = True, eos: bool = True) -> float:
        """Return a sentence's log10 probability. `bos` and `eos` add its start and its end."""
        with self._guard():
            return math.fsum(self._log_probs(*self._words(sentence, bos, eos)))

    def full_scores(
        self, sentence: Text, bos: bool = True, eos: bool = True
    ) -> Iterator[tuple[float, int, bool]]:
        """Yield each word's log10 probability, longest n-gram length and whether it is unknown."""
        with self._guard():
            words, bos = self._words(sentence, bos, eos)
            logs = self._log_probs(words, bos)
            first = np.int32(LINE_END if bos else BREAK)
            ids = np.append(first, self._engine.vocabulary.ids(words))
            matches = [each.matches(ids) for each in self._ngrams]
            lengths = np.max([[1] * len(ids), *matches], axis=0)
            unknown = [word == "<unk>" or not self._known(word) for word in words]
            return zip(logs, lengths[1:].tolist(), unknown, strict=True)

    def perplexity(self, sentence: Text) -> float:
        """Return a sentence's perplexity per word, counting its end as a word."""
        with self._guard():
            logs = self._log_probs(*self._words(sentence, True, True))
        return perplexity(-math.log(10) * math.fsum(logs) / len(logs))

    def distribution(self, context: Text = "", bos: bool = True) -> dict[str, float]:
        """Return next-word probabilities, highest first. With `</s>` and `<unk>` they sum to 1."""
        with self._guard():
            self._log_probs(*self._words(context, bos, None))
            probs, names = self._next_probs(), ["<unk>", "</s>", *self._engine.vocabulary.words[2:]]
        whole = dict[str, float]()
        for name, probability in zip(names, probs.tolist(), strict=True):
            whole[name] = whole.get(name, 0) + probability
        return dict(sorted(whole.items(), key=lambda item: -item[1]))

    def sample(
        self,
        context: Text = "",
        *,
        max_words: int = 100,
        temperature: float = 1.0,
        seed: int | None = None,
    ) -> str:
        """Draw the rest of a sentence that starts with `context`, using only known words."""
        if not 0 <= temperature < math.inf or max_words < 0 or (seed or 0) < 0:
            raise InputError("'temperature', 'max_words' and 'seed' must be finite and 0 or more")
        rng, drawn = np.random.default_rng(seed), list[str]()
        with self._guard():
            words, bos = self._words(context, True, None)
            self._log_probs(words, bos)
            while len(drawn) < max_words:
                logs = np.log(self._next_probs()[UNKNOWN + 1 :])
                # The largest after Gumbel noise is a draw from the softmax.
                word = 1 + int(np.argmax(logs + temperature * rng.gumbel(size=len(logs))))
                if word == LINE_END:
                    break
                drawn.append(self._engine.vocabulary.words[word])
                self._engine.score(_SCRATCH, drawn[-1:], False, None)
        tokeniser = self._stream.tokeniser
        return tokeniser.separator.join(tokeniser.show(drawn)).lstrip(" ")

    def save(self, directory: PathLike) -> None:
        """Save to a state directory, refusing one that holds another model or has changed since."""
        folder, totals = Path(directory), self._learner.totals
        with self._guard(), Directory(folder) as opened:
            ours = self._own_dirs.get(folder.resolve())
            if ours is None and holds_state(folder):
                raise InputError(f"{folder}: holds another model's state already")
            if (found := opened.recover()) and found.reach != ours:
                raise InputError(f"{folder}: has changed since this model used it")
            del found
            totals.records += 1  # The text is in no log.
            save_learner(self._learner, opened)
            self._own_dirs[folder.resolve()] = totals.records

    def export_arpa(self, path: PathLike) -> None:
        """Write the count table as an ARPA file."""
        with self._guard():
            export_arpa(self._engine, Path(path))

    def _known(self, word: str) -> bool:
        return bool(self._engine.vocabulary.ids([word])[0] != UNKNOWN)

    def _words(self, text: Text, bos: bool, eos: bool | None) -> tuple[list[str], bool]:
        """Return the text's tokens as KenLM would take them, and whether they start a sentence.

        With None for `eos` it is a context, whose last token is yet to get its space.
        """
        text, settings = as_text(text).rstrip("\r\n").replace("\n", " "), self._engine.settings
        if not self._known("<s>"):  # Or else the model has learnt the markers as words.
            text, started, ended = unwrapped(text)
            bos, eos = bos or started, ended or eos
        if not settings.pretokenized and eos is None:
            return self._learner.context(text), bos
        words = new_tokeniser(settings.pretokenized).feed(text + "\n").words[: None if eos else -1]
        ids, stand_in = self._engine.vocabulary.ids(words), self._known("<unk>")
        for t in np.flatnonzero(ids == UNKNOWN).tolist():
            if words[t] == "</s>":
                words[t] = "\n"
            elif stand_in and not self.spelling:
                words[t] = "<unk>"
        return words, bos

    def _log_probs(self, words: list[str], bos: bool) -> list[float]:
        """Return log10 probabilities, advancing a scratch stream that has the latest caches."""
        engine, results = self._engine, list[Mixed]()
        self._learner.scratch(DEFAULT_STREAM, _SCRATCH)
        if not (bos and engine.settings.pretokenized):
            engine.score(_SCRATCH, ["\n"] if bos else [], True, None)
        for start in range(0, len(words), _BATCH):
            batch = words[start : start + _BATCH]
            engine.score(_SCRATCH, batch, False, results.append, self.spelling)
        engine.drain()
        logs = np.log10(np.concatenate([[], *(each.mixture for each in results)]))
        if self.spelling:
            logs += engine.vocabulary.encode(words, learn=False).spelling / math.log(10)
        return list(logs.tolist())

    def _next_probs(self) -> Probs:
        results: list[Forecast | None] = []
        self._engine.predict(_SCRATCH, [], results.append)
        self._engine.drain()
        assert results[0]
        return results[0].mixture
