"""`foreword.Model`: a model in this process, with streams and KenLM's methods."""

import math
import os
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from foreword.engine.config.loader import Flags, arpa_source
from foreword.engine.config.model_options import flags_of
from foreword.engine.config.settings import Settings, part_names
from foreword.engine.experts import backoff_table, mapped
from foreword.engine.experts.arpa_reader import Arpa
from foreword.engine.guard import Guard
from foreword.engine.sentences.arpa_scorer import FixedScorer
from foreword.engine.sentences.kenlm_types import STATE_BYTES, Config, FullScoreReturn, State
from foreword.engine.sentences.record_perplexity import RecordFigures, plain_figures
from foreword.engine.storage.directory import (
    Directory,
    Fingerprint,
    fingerprint,
    holds_state,
    read_state,
)
from foreword.engine.text.reader import Source
from foreword.engine.text.sentences import Text, as_text, batches, blocks
from foreword.protocol import trees
from foreword.protocol.api import DEFAULT_STREAM
from foreword.protocol.errors import InputError, StorageError, UnreadableModel
from foreword.protocol.messages import Ids, Probs

if TYPE_CHECKING:  # An ARPA file alone opens and scores without loading the engine.
    from foreword.engine.core.learner import Learner
    from foreword.engine.core.text_stream import Listener, TextStream
    from foreword.engine.model_stream import Stream
    from foreword.engine.sentences.scorer import SentenceScorer, Totals
    from foreword.protocol.keys import PathLike


class Model:
    """A language model: new, or from a state, an ARPA file or a list of them. Threads may share it.

    >>> model = Model(experts=["kn"], order=3)
    >>> model.learn(["the cat sat", "the dog sat"])
    >>> round(model.score("the cat sat"), 2)
    -0.81
    """

    spelling: bool
    """Whether an unknown word's score includes its spelling. It may be changed at any time."""

    path: bytes
    """The absolute path that it was opened from, as in KenLM. Empty for a new or merged model."""

    def __init__(
        self,
        path: "PathLike | bytes | Sequence[PathLike] | None" = None,
        config: Config | None = None,
        *,
        vocab_size: int | None = None,
        preset: str | None = None,
        experts: Sequence[str] | None = None,
        order: int | None = None,
        pretokenized: bool | None = None,
        memory: int | str | None = None,
        half_life: int | str | None = None,
        seed: int | None = None,
        spelling: bool | None = None,
        encoding: str = "utf-8",
        pretrained: "PathLike | None" = None,
        add_experts: Sequence[str] = (),
        drop_experts: Sequence[str] = (),
    ) -> None:
        if type(spelling) not in (bool, type(None)):
            raise InputError("'spelling' must be True, False or None")
        if not isinstance(config, Config | None):
            raise InputError("the second argument is a Config: give several models as one list")
        sizes = {"order": order, "memory": memory, "half_life": half_life, "seed": seed}
        sizes["vocab_size"] = vocab_size
        flags = flags_of(
            preset, experts, pretokenized, pretrained, add_experts, drop_experts, sizes
        )
        self._reset()
        if path is None:
            settings = self._create(flags.defaulting(pretokenized=vocab_size is None))
        elif not isinstance(path, str | bytes | os.PathLike):
            settings = self._merge([Model(each, encoding=encoding) for each in path], flags)
        else:
            self.path = os.fsencode(os.path.abspath(path))
            settings = self._open(os.fsdecode(path), encoding, flags)
        if spelling is None and self._built:
            spelling = self._built.learner.spelling
        self.spelling = settings.experts != ("arpa",) if spelling is None else spelling

    def _reset(self) -> None:
        self.path, self._guard, self._building = b"", Guard(self._settle), threading.Lock()
        self._own_dirs = dict[Path, Fingerprint]()
        """For each directory that is this model's, what it held when that was last seen."""
        self._built: SentenceScorer | None = None
        self._file: tuple[Settings, Flags, Arpa] | None = None
        self._fixed: FixedScorer | None = None
        """With `_file`, set while the model is an ARPA file alone that has learnt nothing."""
        self._dropped: list[TextStream] = []

    def _settle(self) -> None:
        if self._built:
            self._built.learner.engine.drain()

    def _use(self, learner: "Learner") -> Settings:
        from foreword.engine.sentences.scorer import SentenceScorer

        learner.stream(DEFAULT_STREAM)
        self._built = SentenceScorer(learner)
        return learner.engine.settings

    def _create(self, flags: Flags, folder: Path | None = None) -> Settings:
        from foreword.engine.core.checkpoint import open_learner, settings_for

        stored = read_state(folder) if folder else None
        settings = settings_for(flags, stored, folder)
        if folder and stored:
            self._own_dirs[folder.resolve()] = fingerprint(folder, stored.number, stored.records)
        return self._use(open_learner(settings, stored, flags=flags, quiet=True))

    def _open(self, path: str, encoding: str, flags: Flags) -> Settings:
        if os.path.isdir(path):
            return self._create(flags, Path(path))
        try:
            arpa = mapped.load(source := arpa_source(path, encoding))
        except (InputError, StorageError) as error:
            raise UnreadableModel(str(error)) from None
        flags = flags.defaulting(pretokenized=True, experts=()).with_arpa(source, arpa.digest)
        self._file = (settings := flags.settings()), flags, arpa
        if settings.experts == ("arpa",):
            self._fixed = FixedScorer(arpa)
        else:
            self._build()
            self._file = None
        return settings

    def _build(self) -> None:
        from foreword.engine.core.checkpoint import arpa_expert, learner_from

        assert self._file
        settings, flags, arpa = self._file
        given = arpa_expert(arpa, settings) if "arpa" in settings.experts else None
        self._use(learner_from(settings, None, flags=flags, given=given))

    def _merge(self, models: list["Model"], flags: Flags) -> Settings:
        from foreword.engine.core.parts import merged

        if not models:
            raise InputError("the list of models to merge is empty")
        learners = [each._scorer.learner for each in models]
        parts = dict(zip(part_names(len(models)), learners, strict=True))
        pretokenized = learners[0].engine.settings.pretokenized
        settings = flags.defaulting(pretokenized=pretokenized, experts=()).adding(parts).settings()
        return self._use(merged(settings, parts))

    @property
    def _scorer(self) -> "SentenceScorer":
        """The engine's scorer, which an ARPA file alone builds when it is first needed."""
        with self._building:
            if not self._built:
                self._build()
        assert self._built
        return self._built

    def _snapshot(self) -> trees.Tree:
        from foreword.engine.core.checkpoint import snapshot_of

        self._scorer.contexts.clear()
        return snapshot_of(self._scorer.learner)

    def __getstate__(self) -> tuple[Any, ...]:
        """Serialise the model for `deepcopy` or another process. The copy owns no directory.

        A mapped file is passed by its name, so that the processes share it.
        """
        if self._fixed and self._file:
            settings, flags, arpa = self._file
            assert flags.arpa
            tree: trees.Tree = {"settings": asdict(settings), "encoding": flags.arpa.encoding}
            if not isinstance(arpa.names, memoryview):
                tree |= {"cells": arpa.cells.view(np.int64), "names": arpa.names}
        else:
            with self._guard:
                return b"".join(trees.pack(self._snapshot())), self.spelling, self.path
        return b"".join(trees.pack(tree)), self.spelling, self.path

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._reset()
        packed, self.spelling, self.path = state
        tree, path = trees.unpack(packed), os.fsdecode(self.path)
        settings = Settings(**tree["settings"])
        if "encoding" not in tree:
            from foreword.engine.core.checkpoint import restored

            self._use(restored(tree))
            return
        if "cells" in tree:
            arpa = Arpa(tree["cells"].view(np.uint64), tree["names"], settings.arpa or "")
            arpa.cells.flags.writeable = False
        elif (arpa := mapped.load(arpa_source(path, tree["encoding"]))).digest != settings.arpa:
            raise InputError(f"{path}: has changed since the model was opened")
        flags = Flags({}, arpa=Source(path, tree["encoding"]))
        self._file, self._fixed = (settings, flags, arpa), FixedScorer(arpa)

    @property
    def order(self) -> int:
        """Return the length of the model's longest n-grams, or 1 if it has none."""
        return (self._fixed or self._scorer).order

    def __contains__(self, word: Text) -> bool:
        if isinstance(word, bytes):
            word = word.decode(errors="surrogateescape")
        if fixed := self._fixed:
            return isinstance(word, str) and (
                fixed.has_word(fixed.cells, word.encode(errors="surrogatepass")) or word == "\n"
            )
        return word in ("<s>", "</s>") or (word != "<unk>" and self._scorer.knows(word))

    def stream(self, *, learn: bool = True) -> "Stream":
        """Start a stream of tokens. Unless it may `learn`, only its own caches keep them."""
        from foreword.engine.model_stream import Stream

        with self._guard:
            learner = self._scorer.learner
            text = learner.open() if learn else learner.empty.fork()
            text.spelt = self.spelling
            return Stream(learner, text, self._guard, self._before_learning, self._dropped)

    def _before_learning(self) -> None:
        self._scorer.contexts.clear()
        self._fixed = None

    def learn(self, text: Text | Iterable[Text]) -> None:
        """Learn a string or an iterable of lines. Each is a sentence, with or without a newline."""
        if not isinstance(text, Iterable):
            raise InputError("'text' must be a string, or lines such as those of an open file")
        self._learn([text] if isinstance(text, str | bytes | bytearray) else text, None)

    def _fit(self, lines: Iterable[Text]) -> dict[str, Any]:
        """Learn lines, and return the figures that `replay` would give for them."""
        from foreword.engine.evaluation.metrics import ScoreTotals

        totals = ScoreTotals(self._scorer.learner.engine.settings.experts)
        self._learn(lines, totals.add_passage)
        return totals.figures()

    def _learn(self, lines: Iterable[Text], listener: "Listener | None") -> None:
        for block in blocks(lines):
            with self._guard:
                self._before_learning()
                stream = (learner := self._scorer.learner).stream(DEFAULT_STREAM)
                # The speller catches up with the new words when a spelling is first wanted.
                stream.spelt = bool(self.spelling or learner.engine.experts.reading_text)
                learner.engine.alphabet.check(block, ())
                learner.run(learner.read(stream, learner.masks.hide(block), (), listener))
        with self._guard:
            self._settle()

    def score(self, sentence: Text, bos: bool = True, eos: bool = True) -> float:
        """Return a sentence's log10 probability. `bos` and `eos` add its start and its end."""
        if (fixed := self._fixed) and not self.spelling:
            try:
                data = str.encode(sentence)  # type: ignore[arg-type]
            except (TypeError, UnicodeError):
                data = as_text(sentence).encode()
            return fixed.score(fixed.cells, data, bos, eos)
        with self._guard:
            words = self._scorer.words(as_text(sentence), bos, eos, self.spelling)
            return math.fsum(self._scorer.log_probs(*words, self.spelling))

    def score_batch(self, sentences: Iterable[Text], bos: bool = True, eos: bool = True) -> Probs:
        """Return an array of what `score` gives for each sentence."""
        if isinstance(sentences, str | bytes | bytearray) or not isinstance(sentences, Iterable):
            raise InputError("'sentences' must be a list of them, or another iterable")
        parts = [self._totals(each, bos, eos)[0] for each in batches(sentences)]
        return np.concatenate([np.empty(0), *parts])

    def _totals(self, lines: bytes, bos: bool = True, eos: bool = True) -> "Totals":
        """Score lines of valid UTF-8, which all have their ends."""
        if (fixed := self._fixed) and not self.spelling:
            return backoff_table.score_lines(fixed.cells, lines, bool(bos), bool(eos))
        with self._guard:
            return self._scorer.lines(lines.decode(), bos, eos, self.spelling)

    def full_scores(
        self, sentence: Text, bos: bool = True, eos: bool = True
    ) -> Iterator[tuple[float, int, bool]]:
        """Yield each word's log10 probability, longest n-gram length and whether it is unknown."""
        if self._fixed and not self.spelling:
            return iter(self._fixed.full_scores(as_text(sentence).encode(), bool(bos), bool(eos)))
        with self._guard:
            scorer = self._scorer
            words, bos = scorer.words(as_text(sentence), bos, eos, self.spelling)
            logs = scorer.log_probs(words, bos, self.spelling).tolist()
            unknown = [word == "<unk>" or not scorer.knows(word) for word in words]
            return zip(logs, scorer.lengths(words, bos), unknown, strict=True)

    def perplexity(self, sentence: Text) -> float:
        """Return a sentence's perplexity per word, counting its end as a word.

        It is the figure of `foreword perplexity`, which neither repetition nor curly quotes sway.
        """
        return float(self._records(next(batches([sentence])), np.ones(1, np.int32)).perplexities[0])

    def _records(self, lines: bytes, sentences: Ids) -> RecordFigures:
        """Return a filter's figures for records that each take so many of these lines."""
        if self._fixed or self._scorer.learner.engine.settings.experts == ("arpa",):
            return plain_figures(*self._totals(lines), sentences)
        with self._guard:
            return self._scorer.records(lines.decode(), sentences, self.spelling)

    def BeginSentenceWrite(self, state: State) -> None:
        """Set a state to the start of a sentence."""
        state._packed[:] = self._fixed.begin() if self._fixed else bytes(STATE_BYTES)
        state._words = () if self._fixed else ("\n",)

    def NullContextWrite(self, state: State) -> None:
        """Set a state to having no context."""
        state._packed[:], state._words = bytes(STATE_BYTES), ()

    def BaseScore(self, in_state: State, word: Text, out_state: State) -> float:
        """Return the log10 probability of a word after `in_state`, and write the state after it."""
        if (fixed := self._fixed) and not self.spelling:
            try:
                data = str.encode(word)  # type: ignore[arg-type]
            except (TypeError, UnicodeError):
                data = as_text(word).encode()
            return fixed.advance(fixed.cells, in_state._packed, data, out_state._packed)
        return self.BaseFullScore(in_state, word, out_state).log_prob

    def BaseFullScore(self, in_state: State, word: Text, out_state: State) -> FullScoreReturn:
        """Do as `BaseScore`, and also give the n-gram's length and whether the word is unknown."""
        word = as_text(word)
        if fixed := self._fixed:
            log = fixed.advance(fixed.cells, in_state._packed, word.encode(), out_state._packed)
            length = int.from_bytes(out_state._packed[-4:], sys.byteorder, signed=True)
            if length < 0 and self.spelling:
                with self._guard:
                    log += self._scorer.spelling(word)
            return FullScoreReturn(log, abs(length), length < 0)
        if any(in_state._packed):
            raise InputError("this state is of another model, or from before this one first learnt")
        with self._guard:
            scorer, context = self._scorer, in_state._words
            (word,) = scorer.as_scored([word], self.spelling)
            log, out_state._words = scorer.advance(context, word, self.spelling)
            out_state._packed[:] = bytes(STATE_BYTES)
            length = scorer.lengths([*context[-scorer.order :], word], bos=False)[-1]
            return FullScoreReturn(log, length, word == "<unk>" or not scorer.knows(word))

    def distribution(self, context: Text = "", bos: bool = True) -> dict[str, float]:
        """Return next-word probabilities, highest first. With `</s>` and `<unk>` they sum to 1."""
        with self._guard:
            scorer = self._scorer
            probs = scorer.next_probs(*scorer.words(as_text(context), bos, None, self.spelling))
            names = ["<unk>", "</s>", *scorer.learner.engine.vocabulary.words[2:]]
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
        with self._guard:
            words, _ = self._scorer.words(as_text(context), True, None, self.spelling)
            return self._scorer.sample(words, max_words, temperature, np.random.default_rng(seed))

    def save(self, directory: "PathLike") -> None:
        """Save to a state directory, refusing one that holds another model or has changed since."""
        from foreword.engine.core.checkpoint import save_learner

        with self._guard, Directory(folder := Path(directory)) as opened:
            learner, ours = self._scorer.learner, self._own_dirs.get(folder.resolve())
            if ours is None and holds_state(folder):
                raise InputError(f"{folder}: holds another model's state already")
            found = opened.recover()
            if found and fingerprint(folder, found.number, found.records) != ours:
                raise InputError(f"{folder}: has changed since this model used it")
            del found
            learner.totals.records += 1  # The text is in no log.
            self._scorer.contexts.clear()
            learner.spelling = self.spelling
            save_learner(learner, opened)
            self._own_dirs[folder.resolve()] = fingerprint(folder, learner.totals.records, [])

    def export_arpa(self, path: "PathLike") -> None:
        """Write the count table as an ARPA file."""
        from foreword.engine.core.exports import export_arpa

        with self._guard:
            export_arpa(self._scorer.learner.engine, Path(path))


LanguageModel = Model
