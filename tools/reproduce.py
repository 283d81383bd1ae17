"""Measure the tables of docs/results.md, and write them into it, with their plots.

CORPORA has the folders that docs/results.md names. Results are kept in WORK, so a run that was
stopped goes on, and WORK must be emptied to measure again. Files in WORK/more join the raw texts.
"""

import argparse
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from foreword.workers import ONE_THREAD

if __name__ == "__main__":
    os.environ.update(ONE_THREAD)

from matplotlib.figure import Figure

from tools._checkout import ROOT
from tools.benchmarks import experiments
from tools.support.run_cache import Runs

PTB = {part: f"ptb/{part}.txt.xz" for part in ("train", "valid", "test")}
AHEAD = {part: f"--tagged ahead-{part}.tsv" for part in PTB} | {"valid": "ahead-valid.tsv"}
PAPERS = "--config configs/papers.toml --passes 3 --dropout 0.15"
LONGER = "--passes 12 --rate 1.2 --dropout 0.3 --decay 0.45"
TAGGER = "--tagger tags-train.tsv"

FOFE = [
    ("Second order, as published: α = 0.7, two layers of 400", "published", "108"),
    ("First order", "fofe1", ""),
    ("Second order", "fofe2", "108"),
    ("+ monoPOS", f"mono {TAGGER}", "105"),
    ("+ FOFE-monoPOS", f"fofe-mono {TAGGER}", "102"),
    ("+ FOFE-tiePOS", f"fofe-tie {TAGGER}", "100"),
    ("+ FOFE-tiePOS, with tags that look ahead", "fofe-tie", ""),
]
OBJECTIVES = [
    ("Full softmax", "softmax"),
    ("NCE, constant normaliser", "nce"),
    ("NCE, normaliser from the context", "nce-context"),
    ("Sampled softmax", "fofe2"),
]
SLIDES = [
    ("FRBM, context 2", "frbm", "169.4 / 110.6"),
    ("TFRBM, context 2", "tfrbm", "127.3 / 95.6"),
    ("Log-bilinear, context 2", "lbl2", "132.9 / 102.2"),
    ("Log-bilinear, context 5", "lbl5", "124.7 / 96.5"),
    ("Log-bilinear, context 10", "lbl10", ""),
]
ONE_PASS = [
    "--preset fast",
    "--preset balanced",
    "--preset best",
]
STEPS = {
    "plain": "FRBM",
    "two-words": "FRBM, with two words of context",
    "published": "TFRBM, with the published state",
    "uncentred": "With gates, and the gradient through time",
    "whole": "With a centred energy too, as in the default",
}
"""The experts of configs/tfrbm-steps.toml."""
REMOVAL = ["--preset balanced", "--preset balanced --config configs/no-tfrbm.toml"]

Row = list[str]
Result = dict[str, Any]


def _time(*results: Result) -> str:
    seconds = sum(each["seconds"] for each in results)
    return f"{seconds / 60:.1f} min" if seconds > 90 else f"{seconds:.0f} s"


def _alone(result: Result) -> float:
    """Of the last expert."""
    return float([*result["experts"].values()][-1]["perplexity"])


class Tables:
    def __init__(self, runs: Runs, docs: Path, jobs: int) -> None:
        self._runs, self._docs, self._jobs = runs, docs, jobs

    def _each(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        with ThreadPoolExecutor(self._jobs) as pool:
            return list(pool.map(function, items))

    def _train(self, state: str, flags: str, text: dict[str, str] = PTB) -> Result:
        return self._runs.foreword(
            f"train {text['train']} --valid {text['valid']} --save states/{state} {flags}"
        )

    def _paper(self, experts: str, text: dict[str, str] = PTB) -> tuple[Result, Result]:
        state = experts.split()[0] + "-ahead" * (text is AHEAD)
        trained = self._train(state, f"{PAPERS} --experts {experts}", text)
        return trained, self._runs.foreword(f"replay --load states/{state} --frozen {text['test']}")

    def _plot(self, name: str, curves: dict[str, list[float]]) -> None:
        axes = (figure := Figure((7, 4), layout="constrained")).subplots()
        for label, scores in curves.items():
            axes.plot(range(1, len(scores) + 1), scores, "o-", label=label)
        axes.set(xlabel="Pass", ylabel="Validation perplexity, frozen")
        axes.locator_params("x", integer=True)
        axes.legend(frameon=False)
        figure.savefig(self._docs / f"{name}.png", dpi=100)

    def tagger(self) -> list[Row]:
        found = self._runs.kept("tags", lambda: experiments.prepare_tags(self._runs.folder))
        labels = {"lexicon": "Lexicon only", "causal": "Causal", "whole": "Two words ahead"}
        return [["Tagger", "Accuracy"], *([v, f"{found[k]:.1%}"] for k, v in labels.items())]

    def fofe(self) -> list[Row]:
        def row(model: tuple[str, str, str]) -> Row:
            label, experts, published = model
            trained, tested = self._paper(experts, AHEAD if "ahead" in label else PTB)
            return [
                label,
                f"{_alone(tested):.1f}",
                published,
                f"`{experts}`",
                _time(trained, tested),
            ]

        self.tagger()
        return [["Model", "Test", "Published", "EXPERTS", "Time"], *self._each(row, FOFE)]

    def objectives(self) -> list[Row]:
        names, folder = [name for _, name in OBJECTIVES], self._runs.folder
        results, rows = self._each(self._paper, names), []

        def speeds(text: str, words: int) -> Result:
            asked = folder / text, words, folder / "configs/papers.toml", names
            return self._runs.kept(
                f"speeds on {text}", lambda: experiments.objective_speeds(*asked)
            )

        sizes = speeds(PTB["train"], 10_000), speeds("large.txt", 80_000)
        for (label, name), (trained, tested) in zip(OBJECTIVES, results, strict=True):
            score = f"{_alone(tested):.1f} ({_alone(tested) / _alone(results[0][1]) - 1:+.1%})"
            rates = [each["speeds"] for each in sizes]
            faster = [f"{each[name]:,.0f} (×{each[name] / each['softmax']:.1f})" for each in rates]
            rows.append([label, score, *faster, f"`{name}`", _time(trained, tested)])
        heads = [f"Tokens/s, {each['words']:,} words" for each in sizes]
        return [["Objective", "Test", *heads, "EXPERTS", "Time"], *rows]

    def slides(self) -> list[Row]:
        rows, counted = [], f"--pretokenized --frozen --train {PTB['train']} {PTB['test']}"
        for order, published in (3, "124.3"), (5, ""), (6, "116.2"), (9, ""):
            run = self._runs.foreword(f"replay --experts kn --order {order} {counted}")
            flags = f"`kn --order {order}`"
            rows.append(
                [f"KN {order}", f"{run['perplexity']:.4f}", "", published, flags, _time(run)]
            )
        results = self._each(self._paper, [f"kn,{name}" for _, name, _ in SLIDES])
        curves = {}
        for (label, name, published), (trained, tested) in zip(SLIDES, results, strict=True):
            gain = tested["perplexity"] / tested["experts"]["kn"]["perplexity"] - 1
            scores = f"{_alone(tested):.1f}", f"{tested['perplexity']:.1f} ({gain:+.1%})"
            rows.append([label, *scores, published, f"`kn,{name}`", _time(trained, tested)])
            curves[label] = [each["perplexity"][name] for each in trained["passes"]]
        self._plot("slides", curves)
        return [["Model", "Alone", "Mixed with KN 5", "Published", "EXPERTS", "Time"], *rows]

    def one_pass(self) -> list[Row]:
        def row(flags: str) -> Row:
            plot = " --plot one-pass.png" * (flags == "--preset balanced")
            text = f"--train {PTB['train']} {PTB['test']}"
            run = self._runs.foreword(f"replay --pretokenized {flags} {text}{plot}")
            return [f"`{flags}`", *_scores(run), _time(run)]

        rows = self._each(row, ONE_PASS)
        shutil.copy(self._runs.folder / "one-pass.png", self._docs)
        return [["FLAGS", "Mixture", "Experts (mean weight)", "Time"], *rows]

    def steps(self) -> list[Row]:
        config, text = "--config configs/tfrbm-steps.toml", f"--train {PTB['train']} {PTB['test']}"
        found = self._runs.foreword(f"replay {config} {text}")["experts"]
        rows, plain = [["Model", "Perplexity", "Change", "Expert"]], found["plain"]["perplexity"]
        for name, label in STEPS.items():
            own = found[name]["perplexity"]
            change = f"{own / plain - 1:+.1%}" * (name != "plain")
            rows.append([label, f"{own:.1f}", change, f"`{name}`"])
        return rows

    def removal(self) -> list[Row]:
        rows = [["CORPUS", "The default", "Without its TFRBM", "Cost", "Time of each"]]
        for corpus in "ptb", "wikitext-2":
            text = f"--train {corpus}/train.txt.xz {corpus}/test.txt.xz"
            runs = [self._runs.foreword(f"replay --pretokenized {each} {text}") for each in REMOVAL]
            whole, less = (each["perplexity"] for each in runs)
            figures = f"{whole:.1f}", f"{less:.1f}", f"{less / whole - 1:+.1%}"
            rows.append([f"`{corpus}`", *figures, ", ".join(map(_time, runs))])
        return rows

    def trained(self) -> list[Row]:
        trained = self._train("best", f"--pretokenized --preset best {LONGER}")
        rows = [["Command", "Mixture", "Experts (mean weight)", "Time"]]
        rows.append(["`train`, on the validation text", *_scores(trained["valid"]), _time(trained)])
        for flag in "", " --frozen":
            run = self._runs.foreword(f"replay --load states/best{flag} {PTB['test']}")
            rows.append([f"`replay{flag}`", *_scores(run), _time(run)])
        return rows

    def raw(self) -> list[Row]:
        folder = self._runs.folder

        def row(name: str) -> Row:
            run = self._runs.foreword(f"replay {name}")
            peer = self._runs.kept(f"PPMd on {name}", lambda: experiments.ppmd(folder / name))
            best = min(run["experts"].values(), key=lambda each: each["bits_per_byte"])
            figures = (f"{each['bits_per_byte']:.3f}" for each in (run, best, peer))
            return [f"`{name}`", *figures, _time(run)]

        patterns = "books/*", "languages/*", "wikitext-2/test*", "more/*"
        names = [
            p.relative_to(folder).as_posix() for each in patterns for p in sorted(folder.glob(each))
        ]
        return [["FILE", "Mixture", "Best expert", "PPMd", "Time"], *self._each(row, names)]


TABLES = "tagger", "fofe", "objectives", "slides", "one_pass", "steps", "removal", "trained", "raw"


def _scores(run: Result) -> Row:
    each = (f"`{k}` {v['perplexity']:.1f} ({v['weight']:.2f})" for k, v in run["experts"].items())
    return [f"{run['perplexity']:.1f}", ", ".join(each)]


def _markdown(rows: Sequence[Row]) -> str:
    lines = ["| " + " | ".join(row) + " |\n" for row in rows]
    return lines[0] + "|---" * len(rows[0]) + "|\n" + "".join(lines[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path, metavar="CORPORA")
    parser.add_argument("work", type=Path, metavar="WORK")
    parser.add_argument("--table", action="append", choices=TABLES, help="default: all")
    parser.add_argument(
        "--large", type=Path, metavar="FILE", help="text of over 80,000 different words"
    )
    parser.add_argument("--docs", type=Path, default=ROOT / "docs", metavar="DIR")
    parser.add_argument("--jobs", type=int, default=2, metavar="N", help="rows measured at once")
    args = parser.parse_args()
    names, work = args.table or TABLES, args.work
    if not (args.corpora / "ptb").is_dir():
        parser.error(f"{args.corpora} has no folder ptb")
    if "objectives" in names and not (args.large and args.large.is_file()):
        parser.error("the objectives table needs --large FILE")
    work.mkdir(parents=True, exist_ok=True)
    links = {each.name: each for each in [*args.corpora.iterdir(), ROOT / "configs"]}
    for name, target in (links | {"large.txt": args.large}).items():
        if target and not (work / name).exists():
            (work / name).symlink_to(target.resolve())
    tables, page = Tables(Runs(work), args.docs, args.jobs), args.docs / "results.md"
    for name in names:
        print(table := _markdown(getattr(tables, name)()), flush=True)
        text = page.read_text(encoding="utf-8")
        if not (place := re.search(rf"<!-- {name} -->\n\n((\|.*\n)*)", text)):
            sys.exit(f"{page} has no place marked <!-- {name} -->")
        page.write_text(text[: place.start(1)] + table + text[place.end(1) :], encoding="utf-8")


if __name__ == "__main__":
    main()
