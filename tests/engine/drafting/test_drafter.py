"""What a drafter draws on, what it keeps to itself, and what it costs."""

import itertools
import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from foreword import Drafter, ForewordError, InputError, Model
from foreword.engine.core.draft_stream import EXPERTS, DraftStream
from foreword.engine.drafting.length import best_length
from foreword.engine.drafting.pacing import MOST, Pacer
from foreword.engine.experts.copies import Past
from foreword.engine.experts.copy_kernel import REACH
from tests.engine.drafting.answers import answer, next_after, phrase
from tests.support import ROOT
from tests.wire import run
from tools.support.server import ENVIRONMENT


def test_it_copies_from_the_prompt_and_finds_its_way_back_after_a_change():
    drafter = Drafter(1000)
    for seed in range(8):
        text = phrase(seed, 200)
        steps = len(answer(drafter, text, [*text[:100], 999 - text[100], *text[101:]]))
    assert steps < 22


def test_it_drafts_little_where_nothing_repeats():
    drafter = Drafter(1000)
    answer(drafter, [], phrase(0, 2000))
    assert sum(map(len, answer(drafter, phrase(1, 200), phrase(2, 500)))) < 10


def test_a_dearer_check_gets_a_shorter_draft():
    drafter, text = Drafter(1000), phrase(0, 60)
    with drafter.request(text) as request:
        request.extend(text[:25])
        lengths = [len(request.draft(16, cost)) for cost in (0, 0.2, 1)]
        assert lengths[0] == 16 > lengths[1] > lengths[2] == 0
        assert request.draft(16, [1, 1, 1, 9, 9]) == text[25:27]
        assert request.draft(0) == []


def test_the_quick_path_is_the_engines_own_mixture():
    ids = np.array(phrase(0, 300, 12) * 2 + phrase(0, 50, 12), np.int32)
    quick, plain = (Model(vocab_size=12, experts=EXPERTS, order=5) for _ in range(2))
    ours, theirs = DraftStream(quick._scorer.learner.engine), plain.stream()
    for piece in np.array_split(ids, 50):
        ours.learn(piece)
        theirs.read(piece)
        (best,), (chance,) = ours.draft(1, 0.0)
        everything = dict(theirs.predict(None))
        assert sum(everything.values()) == pytest.approx(1)
        assert chance == pytest.approx(everything[best], rel=1e-3)
        assert chance == pytest.approx(max(everything.values()), rel=1e-3)


def test_a_draft_ends_before_a_doubtful_id_and_not_within_a_sure_run():
    costs = 1 + 0.05 * np.arange(17)
    assert best_length(np.cumprod([0.99] * 3 + [0.3] + [0.99] * 12), costs) == 3
    assert best_length(np.cumprod([0.99] * 17), costs) == 16
    assert best_length(np.empty(0), costs) == 0


def test_answers_are_learnt_and_prompts_are_not():
    secret, said = phrase(1), phrase(2)
    drafter = Drafter(1000)
    for _ in range(5):
        answer(drafter, secret, said)
    assert next_after(drafter, said[:10]) == said[10:12]
    assert next_after(drafter, secret[:10])[:1] != secret[10:11]


@pytest.mark.parametrize("memory", ["512MB", "2MB"])
def test_one_tenants_text_never_changes_anothers_drafts(memory):
    def drafts(neighbour):
        with Drafter(1000, tenant="ann", memory=memory) as drafter:
            found = []
            for turn in range(6):
                if neighbour:
                    answer(drafter, phrase(turn), phrase(turn % 2, 3000), tenant="bob")
                found += answer(drafter, phrase(turn), phrase(turn % 2, 300))
        return found

    assert drafts(neighbour=True) == (alone := drafts(neighbour=False))
    assert sum(map(len, alone)) > 500


@pytest.mark.parametrize(("size", "memory"), [(500, "none"), (500, "64MB"), (2 * REACH, "512MB")])
def test_a_next_turn_reads_only_what_is_new_and_drafts_the_same(size, memory, monkeypatch):
    def second_turn(reuse):
        drafter, prompt, read = Drafter(1000, memory=memory), phrase(0, size), []
        answer(drafter, prompt, said := prompt[-300:-200])
        with monkeypatch.context() as patch:
            add = Past.add
            patch.setattr(Past, "add", lambda past, ids: (read.append(len(ids)), add(past, ids)))
            if not reuse:
                patch.setattr(Past, "shared_with", lambda *_: 0)
            drafts = answer(drafter, prompt + said[:-2] + phrase(1), prompt[-400:])
        return drafts, next(filter(None, read))

    (drafts, read), (afresh, all_read) = second_turn(True), second_turn(False)
    assert (read, all_read) == (40, size + 138)
    assert drafts == afresh
    assert len(drafts) < 50


def test_it_goes_on_after_a_restart_as_if_there_had_been_none(tmp_path):
    steady = Drafter(1000)
    for turn in range(3):
        with Drafter.open(tmp_path / "state", 1000) as drafter:
            drafts = answer(drafter, phrase(turn), phrase(9, 100))
        assert drafts == answer(steady, phrase(turn), phrase(9, 100))
    assert len(drafts) < 30
    assert (tmp_path / "state").stat().st_mode & 0o077 == 0


def test_a_crash_keeps_the_answers_and_no_file_has_a_prompt(tmp_path):
    secret, said = phrase(1), phrase(2)
    with Drafter.open(tmp_path / "state", 1000, tenant="ann") as drafter:
        for _ in range(5):
            answer(drafter, secret, said)
        shutil.copytree(tmp_path / "state", tmp_path / "crashed")
        with pytest.raises(ForewordError, match="in use"):
            Drafter.open(tmp_path / "state", 1000, tenant="ann")
    with Drafter.open(tmp_path / "crashed", 1000) as drafter:
        assert next_after(drafter, said[:10], tenant="ann") == said[10:12]
        assert next_after(drafter, said[:10]) != said[10:12]
    stored = b"".join(each.read_bytes() for each in tmp_path.rglob("*") if each.is_file())
    assert np.int32(said[:4]).tobytes() in stored
    assert np.int32(secret[-4:]).tobytes() not in stored
    with pytest.raises(InputError, match="has learnt 1000 ids, not 999"):
        Drafter.open(tmp_path / "state", 999, tenant="ann")


GROWTH = """
import psutil, foreword
from tests.engine.drafting.answers import phrase
drafter, process, held = foreword.Drafter(1000, memory="48MB"), psutil.Process(), []
before = process.memory_info().rss
for turn in range(120):
    with drafter.request(phrase(-turn, 9000), tenant=str(turn // 5 % {tenants})) as request:
        request.extend(phrase(turn, 5000))
        request.draft()
    held.append(process.memory_info().rss - before)
print(max(held))
"""


@pytest.mark.parametrize("tenants", [1, 6])
def test_it_stays_within_its_budget_on_far_more_than_fits(tenants):
    command = [sys.executable, "-c", GROWTH.format(tenants=tenants)]
    assert 16e6 < int(subprocess.check_output(command, cwd=ROOT, env=ENVIRONMENT)) < 48e6


def test_threads_share_it():
    drafter = Drafter(1000)
    with ThreadPoolExecutor(4) as threads:
        [*threads.map(lambda n: answer(drafter, phrase(n), phrase(n % 3, 300)), range(24))]
    assert next_after(drafter, phrase(1, 20)) == phrase(1, 22)[20:]


@pytest.mark.parametrize(
    "misuse",
    [
        lambda d, r: Drafter(1),
        lambda d, r: Drafter(1000, memory="lots"),
        lambda d, r: Drafter(1000, tenant=""),
        lambda d, r: d.request("text"),
        lambda d, r: d.request([[1, 2]]),
        lambda d, r: d.request([1000]),
        lambda d, r: r.extend([-1]),
        lambda d, r: r.extend([2**32 + 1]),
        lambda d, r: r.extend([1.5]),
        lambda d, r: r.draft(-1),
        lambda d, r: r.draft(4, cost=-0.01),
        lambda d, r: r.draft(4, cost=float("nan")),
        lambda d, r: r.draft(4, cost="cheap"),
        lambda d, r: r.draft(4, cost=[]),
        lambda d, r: (r.close(), r.draft()),
        lambda d, r: (d.close(), r.extend([1])),
    ],
)
def test_misuse_is_refused(misuse):
    with Drafter(1000) as drafter, drafter.request([1]) as request, pytest.raises(InputError):
        misuse(drafter, request)


@pytest.mark.parametrize(
    ("cost", "least", "most"), [(lambda n: 1, 6, 17), (lambda n: 1 + 5 * (n > 0), 1, 1.3)]
)
def test_the_pacer_finds_what_checking_costs_while_the_machine_slows(cost, least, most):
    pacer, rng, lengths = Pacer(), np.random.default_rng(0), []
    for step in range(600):
        lengths.append(n := best_length(0.8 ** np.arange(1, MOST + 2), np.array(pacer.costs())))
        pacer.record(n, 0.01 * (1 + step / 600) * cost(n) * rng.lognormal(0, 0.05))
    assert least <= 1 + np.mean(lengths[100:]) <= most


def test_the_pacer_loses_little_to_guesses_that_are_sure_and_wrong():
    class Boaster:
        def draft(self, most, cost):
            return [0] * best_length(0.8 * 0.5 ** np.arange(most), np.array(cost))

    pacer, spent = Pacer(), 0
    for _ in range(1000):
        length = len(pacer.start_step(Boaster()))
        pacer.record(length, 1.5 if length else 1)
        pacer.settle(1)
        spent += 1.5 if length else 1
    assert 1000 < spent < 1020


@pytest.mark.parametrize("cost", ["inf", "nan", "-1"])
def test_the_command_refuses_a_bad_cost_before_it_opens_anything(cost):
    refused = run("draft", "no-log", "--tokenizer", "no-folder", f"--cost={cost}")
    assert (refused.returncode, b"--cost: must be" in refused.stderr) == (2, True)


def test_the_command_estimates_the_gain_on_each_form_of_log(tmp_path):
    from tokenizers import Tokenizer, models, pre_tokenizers

    words = ["?", "user", "assistant", *map(str, range(1000))]
    tokenizer = Tokenizer(models.WordLevel(dict(zip(words, itertools.count())), "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    texts = [" ".join(map(str, phrase(seed, 100))) for seed in range(5)]

    def estimate(rows):
        (tmp_path / "log").write_text("\ufeff" + "\r\n".join(map(json.dumps, rows)))
        return run("draft", tmp_path / "log", "--tokenizer", tmp_path, "--json")

    chats = [[{"role": r, "content": each} for r in ("user", "assistant")] for each in texts]
    for rows in (
        [{"prompt": each, "response": each} for each in texts],
        [{"messages": each} for each in chats],
        [{"messages": each[:1], "response": each[1]["content"]} for each in chats],
    ):
        figures = json.loads(estimate(rows).stdout)
        assert (figures["requests"], figures["tokens"]) == (5, 500)
        assert figures["speedup"] > 3
    call = {"role": "assistant", "content": [{"type": "tool_use", "name": "f", "input": texts[0]}]}
    assert json.loads(estimate([{"messages": [call]}]).stdout)["tokens"] > 100
    assert b"$.tenant" in estimate([{"prompt": "1", "response": "2", "tenant": 17}]).stderr
    unrelated = estimate([{"prompt": "", "response": each} for each in texts])
    assert json.loads(unrelated.stdout)["speedup"] < 1.05
    assert b"line 2: is not a JSON object with" in estimate([rows[0], {"prompt": "1"}]).stderr
