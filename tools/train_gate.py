"""Fit one of the Predictor's gates, and write it into the source. docs/design.md has the steps.

Run it after changing a column or a signal: first for "words", and then with --pretrained.
"""

import argparse
import json
import random
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from foreword.engine.suggest.base_model import BaseModel
from foreword.engine.suggest.local_backend import LocalBackend, shared_model
from foreword.engine.suggest.pretrained_words import PretrainedWords
from foreword.workers.pretrained.weights import locate
from tools._checkout import ROOT
from tools.benchmarks.gate_texts import (
    MODELS,
    Model,
    draw,
    draw_typist,
    first,
    read_texts,
    read_typists,
    styled,
)
from tools.benchmarks.gate_training import Example, examples, fit
from tools.support.timing import replay

GATES = ROOT / "engine" / "suggest" / "gates.json"


def state_of(model: Model | None, texts: dict[str, list[str]], work: Path) -> Path:
    """Return the folder of a shared model, which is built unless it is there."""
    if not model:
        return work
    state = work / f"{model.text}-{model.style}-{model.words}"
    if not state.exists():
        lines = texts[model.text]
        lines = first(styled(lines[: len(lines) * 7 // 10], model.style), model.words)
        (file := work / "text").write_text("\n".join(lines), encoding="utf-8")
        replay(f"{model.flags} --save", state, file)
    return state


def collect(texts: dict[str, list[str]], work: Path, pretrained: str | None) -> Iterator[Example]:
    rng, typists = random.Random(0), read_typists()
    plan = [(None, 130), *((each, 24 if each.words > 50_000 else 8) for each in MODELS)]
    if pretrained:  # It is slow, and its gate is small.
        plan = [(None, 16), *((MODELS[each], 6) for each in (0, 3, 4, 8))]
    for model, count in plan:
        print(model or "No model", file=sys.stderr)
        learner = shared_model(state_of(model, texts, work))
        length = 50 if pretrained else 160
        users = [draw(texts, model, rng, length) for _ in range(count)]
        messages = count // (3 if model else 1)
        users += [draw_typist(typists, model, rng, length) for _ in range(messages)]
        for languages in sorted({tuple(each.languages) for each in users}):
            with tempfile.TemporaryDirectory() as profiles:
                backend = LocalBackend(learner, [], Path(profiles))
                backend.profile_handlers.share(base := BaseModel(learner, languages))
                words = (
                    PretrainedWords(locate(pretrained, True), base.lexicon) if pretrained else None
                )
                for number, user in enumerate(users):
                    if tuple(user.languages) == languages:
                        backend.call("learn", profile=str(number), text="\n".join(user.learnt))
                        yield from examples(backend, str(number), user.typed, words)


def write(name: str, gate: object) -> None:
    text = json.dumps(json.loads(GATES.read_text()) | {name: gate}, separators=(",", ":"))
    GATES.write_text(text.replace("],", "],\n").replace(":{", ":{\n").replace("},", "},\n") + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, metavar="ROOT", help="the unpacked packages")
    parser.add_argument("work", type=Path, metavar="WORK", help="a folder for shared models")
    parser.add_argument("--pretrained", metavar="NAME")
    args = parser.parse_args()
    args.work.mkdir(exist_ok=True)
    data = [*collect(read_texts(args.root), args.work, args.pretrained)]
    if args.pretrained:
        write("pretrained", fit(data, hidden=4, decay=1e-3))
    else:
        write("words", fit(data, hidden=24, decay=5e-5))


if __name__ == "__main__":
    main()
