"""Imaginary users for `python -m tools.train_gate`, who type messages or other text.

The messages in typists.txt are model-written. The rest comes from some Debian packages.
"""

import gzip
import random
import re
from dataclasses import dataclass
from pathlib import Path

LANGUAGES = {"de": "de", "es": "es", "ru": "ru"}
"""By text, for those that are not English."""


@dataclass(frozen=True)
class Model:
    """A shared model, of so many words from the start of a text."""

    text: str
    style: str
    words: int
    flags: str = ""


MODELS = [
    Model("essays", "plain", 500_000),
    Model("essays", "written", 120_000),
    Model("essays", "written", 3_000, "--experts kn"),
    Model("sayings", "plain", 200_000),
    Model("sayings", "hurried", 200_000),
    Model("sayings", "written", 20_000, "--preset fast"),
    Model("sayings", "written", 200),
    Model("notes", "written", 120_000, "--experts kn"),
    Model("jargon", "plain", 100_000),
    Model("de", "written", 100_000),
    Model("ru", "written", 10_000, "--preset fast"),
]


@dataclass(frozen=True)
class User:
    model: Model | None
    languages: list[str]
    learnt: list[str]
    """Lines that are in the profile from the start."""
    typed: list[str]


def read_texts(root: Path) -> dict[str, list[str]]:
    """Return each text's paragraphs, from the folder where the packages were unpacked."""

    def read(pattern: str, separator: str) -> list[str]:
        files = (each for each in sorted(root.glob(pattern)) if each.suffix not in (".dat", ".u8"))
        data = (each.read_bytes() for each in files if each.is_file() and not each.is_symlink())
        whole = b"".join(gzip.decompress(d) if d[:2] == b"\x1f\x8b" else d for d in data)
        parts = re.split(separator, whole.decode(errors="ignore"))
        # Without markup, and without the line that says who is quoted.
        parts = [re.sub(r"\n\s+--.*|[*_>{}#|]|\[.*?\](\(.*?\))?", "", each) for each in parts]
        return [" ".join(each.split()) for each in parts if 3 < len(each.split()) < 200]

    fortunes, between = "usr/share/games/fortunes", r"\n%\n"
    texts = {code: read(f"{fortunes}/{code}/*", between) for code in LANGUAGES}
    texts["sayings"] = read(f"{fortunes}/*", between)
    random.Random(0).shuffle(texts["sayings"])
    return texts | {
        "chat": read(f"{fortunes}/knghtbrd", r"\n(?:%\n)?(?=<)(?:<\S+>)?"),
        "essays": read("usr/share/doc/anarchism/markdown/sec*", r"\n\s*\n"),
        "jargon": read("usr/share/doc/jargon-text/jargon.txt.gz", r"\n\s*\n"),
        "notes": read("usr/share/doc/git/RelNotes/2*", r"\n\s*\n"),
    }


def read_typists() -> list[tuple[str, list[str]]]:
    """Return each imaginary person's language and messages."""
    text = Path(__file__).with_name("typists.txt").read_text(encoding="utf-8")
    people = (each.splitlines() for each in re.split(r"(?m)^# ", text)[1:])
    return [(language, lines) for language, *lines in people]


def draw_typist(
    typists: list[tuple[str, list[str]]], model: Model | None, rng: random.Random, words: int
) -> User:
    """Make up a user who writes one person's messages, or now and then several people's."""
    language, lines = rng.choice(typists)
    known = rng.choice([0, 0, 0, 100, 300, 600, 1000])
    if rng.random() < 0.35:  # One person's messages repeat more than a stranger's would.
        lines = [line for code, some in typists if code == language for line in some]
        lines, known = rng.sample(lines, len(lines)), known * 4
    lines = styled(lines, rng.choice(["written"] * 5 + ["sentences", "sentences", "plain"]))
    start = rng.randrange(len(lines) // 2) if known < 300 else 0
    learnt = first(lines[start:-5], known)
    return User(model, [language], learnt, first(lines[start + len(learnt) :], words))


def styled(lines: list[str], style: str) -> list[str]:
    """Restyle lines: as they are written, a sentence each, plain words, or hurried messages."""
    if style == "written":
        return lines
    lines = [each for line in lines for each in re.split(r"(?<=\w[.?!]) ", line)]
    if style == "plain":
        lines = [" ".join(re.findall(r"[^\W\d_]+", line.lower())) for line in lines]
    if style == "hurried":
        lines = [re.sub(r"\w{3,}", _shortened, each) for line in lines for each in line.split(", ")]
    return [*filter(None, lines)]


def _shortened(found: re.Match[str]) -> str:
    """Drop the vowels of one word in six, always the same ones."""
    word = found[0].lower()
    return word if sum(word.encode()) % 6 else word[0] + re.sub("[aeiou]", "", word[1:])


def first(lines: list[str], words: int) -> list[str]:
    """Return the first lines that have so many words together."""
    for count, line in enumerate(lines):
        if words <= 0:
            return lines[:count]
        words -= line.count(" ") + 1
    return lines


def draw(texts: dict[str, list[str]], model: Model | None, rng: random.Random, words: int) -> User:
    """Make up a user, who types from the end of a text, which no model has learnt."""
    name = rng.choice([*texts, "sayings", "sayings", "chat"])
    style = rng.choice(["written", "written", "sentences", "sentences", "plain", "hurried"])
    if model and rng.random() < 0.75:
        name, style = model.text, model.style
    own = [LANGUAGES.get(name, "en")]
    languages = rng.choice([own] * 8 + [["en"], [*{*own, "en", "de"}], []])
    if model and rng.random() < 0.35:
        languages = []
    known = rng.choice([0, 0, 0, 200, 1000, 1000, 3000, 3000, 10_000])
    lines = texts[name]
    start = 0 if name == "chat" else int(len(lines) * rng.uniform(0.7, 0.95))
    lines = styled(lines[start:][:1500], style)[rng.randrange(300) * (name == "chat") :]
    # People say some things again and again.
    habit = rng.choice([0, 0.05, 0.1, 0.2])
    for place in range(1, len(lines)):
        if rng.random() < habit:
            said = rng.choice(lines[max(place - 200, 0) : place]).split()[: rng.randint(1, 8)]
            lines[place] = " ".join([*said, lines[place]][: len(said) + rng.randrange(2)])
    learnt = first(lines[:-30], known)
    return User(model, sorted(languages), learnt, first(lines[len(learnt) :], words))
