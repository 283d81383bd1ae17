"""The docs point only at what exists, and cover the public names."""

import re

import pytest

import foreword
from foreword import experts, testing
from tests.support import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_source_paths_lead_somewhere(page):
    text = page.read_text()
    for file, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"
    for path in re.findall(r"`((?:engine|workers|protocol|tests|tools|examples)/[\w./*-]*)", text):
        assert list(ROOT.glob(path.rstrip("/"))), path


@pytest.mark.parametrize(
    ("module", "page"), [(foreword, "api.md"), (experts, "experts.md"), (testing, "experts.md")]
)
def test_every_public_name_is_described(module, page):
    text = (ROOT / "docs" / page).read_text()
    assert not [name for name in module.__all__ if not re.search(rf"`{name}\b", text)]


@pytest.mark.parametrize("page", ["README.md", "docs/streams.md", "docs/drafting.md"])
def test_the_examples_of_streams_print_what_their_comments_say(page, capsys):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    examples = [each for each in blocks if "Model(" in each or "Drafter(vocab" in each]
    assert examples
    for example in examples:
        exec(example, {})
        said = re.findall(r"print\(.*\)  # (.*)", example)
        for comment, line in zip(said, capsys.readouterr().out.splitlines(), strict=True):
            assert re.fullmatch(re.escape(comment).replace(r"\.\.\.", ".*"), line)
