import json
import math
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from foreword import InputError
from foreword.engine.text.tokenise import RawTokeniser
from foreword.experts import ExpertContext, Text, TokenBatch
from foreword.testing import check_expert
from foreword.workers.pretrained.lattice import Lattice
from foreword.workers.pretrained.word_ends import Ending, Kind, follow, stops
from tests.workers.pretrained.conftest import TEXT, make_model

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from foreword.workers.pretrained.expert import PretrainedExpert  # noqa: E402
from foreword.workers.pretrained.settings import PretrainedSettings  # noqa: E402


def expert_of(folder, **options):
    return PretrainedExpert(
        PretrainedSettings(folder, **options), ExpertContext("p", 2, ["", "\n"])
    )


def written(text):
    tokeniser = RawTokeniser()
    return tokeniser.show(tokeniser.feed(text + "\n").words)


def logs(expert, tokens, stream=0, learn=False):
    text = Text(tuple(tokens), tuple(tokens), np.zeros(len(tokens)))
    batch = TokenBatch.of(stream, np.zeros(len(tokens), np.int32), text=text)
    return np.log(expert.score(batch, learn).probs[:, 0])


def test_contract(tiny):
    check_expert("pretrained", {"name": tiny, "window": 64}, tolerance=1e-3, lengths=(1, 50))


@pytest.mark.parametrize("before", ["", "a", "a a", "a,", "a, ", "a\n", "a\n\n ", "a'"])
def test_all_short_tokens_together_take_at_most_everything(any_tiny, before, monkeypatch):
    """The model is made to write only these characters, so that the tokens get nearly all of it."""
    alphabet, expert = "a ,\n'", expert_of(any_tiny)
    spelt = expert.transformer.pieces.bytes
    allowed = np.array([bool(each) and set(each) <= set(alphabet.encode()) for each in spelt])
    real = expert.transformer.run

    def narrowed(*args):
        probs = real(*args) ** 0.2 * allowed * [0.1 ** len(each) for each in spelt]
        return np.float32(probs / probs.sum(axis=1, keepdims=True))

    monkeypatch.setattr(expert.transformer, "run", narrowed)
    logs(expert, written(before)[:-1])
    total = 0.0
    for token in ("".join(each) for n in (1, 2, 3) for each in product(alphabet, repeat=n)):
        expert.copy_stream(0, 1)
        total += math.exp(logs(expert, [token], 1)[0])
    assert 0.3 < total <= 1 + 1e-4


def test_a_text_costs_what_the_transformer_alone_charges(tiny):
    text, expert = "assignment to the target list is defined", expert_of(tiny)
    ids = [0, *transformers.AutoTokenizer.from_pretrained(tiny)(text + "\n").input_ids]
    with torch.no_grad():
        model = transformers.AutoModelForCausalLM.from_pretrained(tiny)
        rows = model(torch.tensor([ids])).logits[0].log_softmax(-1)
    # Ours also counts the longer pieces that start with the line end.
    line_ends = [each.startswith(b"\n") for each in expert.transformer.pieces.bytes]
    expected = rows[range(len(ids) - 2), ids[1:-1]].sum() + rows[-2, line_ends].logsumexp(0)
    assert logs(expert, written(text)).sum() == pytest.approx(float(expected), abs=0.02)


def test_habits_are_learnt_only_from_earlier_text_however_it_is_cut(tiny):
    tokens = written("the zebra list is a zebra " * 100)
    plain = logs(expert_of(tiny, window=64), tokens)
    assert_allclose(logs(expert_of(tiny, window=64, adapt=False), tokens, learn=True), plain)
    whole, expert = logs(expert_of(tiny, window=64), tokens, learn=True), expert_of(tiny, window=64)
    assert_allclose(whole[:256], plain[:256], atol=1e-4)
    assert whole[256:].mean() > plain[256:].mean() + 0.5
    first = logs(expert, tokens[:300], learn=True)
    (resumed := expert_of(tiny, window=64)).load(expert.save())
    assert_allclose([*first, *logs(resumed, tokens[300:], learn=True)], whole, atol=2e-3)


@pytest.mark.parametrize(
    "text",
    [
        TEXT[:6000] + " " + "f0" * 40 + " x",
        "a " + "+" * 70 + " b\n" + "=" * 64 + "\n" + " " * 70 + "c",
        "I don't say that it's so, or that we'd go",
    ],
    ids=["prose", "long runs", "apostrophes"],
)
def test_the_ends_of_real_tokens_cost_next_to_nothing(text):
    ending, cost, tokens = Ending(), 0.0, written(text)
    for token in tokens:
        ending, log = follow(token, ending, pretokenized=False)
        cost -= log
    assert cost / len(tokens) < 0.03
    assert 0 < stops(ending).min() <= stops(ending).max() < 1


def test_a_closing_quote_is_cheaper_after_another():
    ending, costs = Ending(), []
    for token in written("a' b' it's c'"):
        ending, log = follow(token, ending, pretokenized=False)
        costs += [-log] * token.startswith("'")
    assert_allclose(np.exp(costs), [20, 2, 20], 0.01)


def test_a_stream_that_was_stored_without_its_quoting_opens():
    stored = {"context": [0], "text": b"", "branches": [[[], b""]], "ending": [1, 0]}
    assert Lattice.load(stored) == Lattice((0,), ending=Ending(Kind.WORD))


@pytest.fixture(scope="module")
def narrow(any_tiny):
    return expert_of(any_tiny, window=32)


@settings(max_examples=15)
@given(st.text(st.characters(codec="utf-8") | st.sampled_from(" \n.a’中")), st.integers(0, 60))
def test_any_text_scores_alike_however_it_is_cut(narrow, text, place):
    tokens = written(text + " " * 70 + "x" * 70 + "<s>")
    for stream in 0, 1:
        narrow.close_stream(stream)
    whole = logs(narrow, tokens)
    parts = [logs(narrow, tokens[:place], 1), logs(narrow, tokens[place:], 1)]
    assert_allclose(np.concatenate(parts), whole, atol=2e-3)
    assert (whole < 0).all()


def test_the_cache_keeps_to_its_budget_and_changes_no_score(tiny, monkeypatch):
    def run(expert):
        found, sizes = [], []
        for turn, stream in product(range(3), range(4)):
            start = 1200 * stream + 300 * turn
            found.append(logs(expert, written(TEXT[start : start + 300]), stream))
            sizes.append(expert.transformer.cached_bytes)
        return np.concatenate(found), max(sizes)

    expected, needed = run(expert_of(tiny))
    tight = expert_of(tiny)
    monkeypatch.setattr(tight.transformer, "_budget", needed // 3)
    found, used = run(tight)
    assert 0 < used <= needed // 3
    assert_allclose(found, expected, atol=2e-3)


def test_a_stream_with_a_cache_reads_only_its_new_pieces(tiny):
    expert, lengths = expert_of(tiny), []
    logs(expert, written(TEXT[:1000]))
    embedding = expert.transformer._model.get_input_embeddings()
    embedding.register_forward_hook(lambda _, ids, __: lengths.append(ids[0].numel()))
    expert.copy_stream(0, -1)
    logs(expert, ["the", " list"], -1)
    logs(expert, ["a", " name"], 0)
    assert len(lengths) == 2
    assert max(lengths) < 12


def test_a_growing_or_edited_context_is_predicted_as_a_new_one_is(tiny):
    kept, pieces = expert_of(tiny).transformer, (0, *range(40, 140))
    for end in 1, 2, 5, 60, 61, 58, 58, 100:
        expected = expert_of(tiny).transformer.run(pieces[:end], [], [], [0])[0]
        assert_allclose(kept.after(pieces[:end]), expected, atol=1e-5)


def test_other_weights_under_the_same_name_are_refused(tmp_path):
    saved = expert_of(make_model(tmp_path)).save()
    with pytest.raises(InputError, match="has other weights than when this model was saved"):
        expert_of(make_model(tmp_path, seed=1)).load(saved)


@pytest.mark.parametrize(
    ("file", "content", "problem"),
    [
        ("model.safetensors", None, "weights in .safetensors files"),
        ("model.safetensors", "cut short", "not a causal language model that can be loaded"),
        ("config.json", "{}", "not a causal language model that can be loaded"),
    ],
)
def test_a_folder_that_is_no_model_says_so(tmp_path, file, content, problem):
    folder = make_model(tmp_path)
    (tmp_path / file).write_text(content) if content else (tmp_path / file).unlink()
    with pytest.raises(InputError, match=problem):
        expert_of(folder)


def configured(folder, **changes):
    path = folder / "config.json"
    make_model(folder)
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    return str(folder)


@pytest.mark.parametrize(
    "changes",
    [
        {"attn_implementation": "flash_attention_2"},
        {"_attn_implementation": "someone/kernel"},
        {"experts_implementation": "sonicmoe"},
        {"transformers_weights": "adapter_model.bin"},
        {"auto_map": {"AutoModelForCausalLM": "someone/model--code.Model"}},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_a_config_cannot_choose_the_code(tiny, tmp_path, changes):
    expert = expert_of(configured(tmp_path, **changes))
    assert_allclose(logs(expert, written("a name")), logs(expert_of(tiny), written("a name")))


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"quantization_config": {"quant_method": "mxfp4"}}, "quantised"),
        ({"model_type": "rwkv"}, "keeps no cache"),
    ],
)
def test_a_model_that_needs_fetched_kernels_is_refused(tmp_path, changes, problem):
    with pytest.raises(InputError, match=problem):
        expert_of(configured(tmp_path, **changes))
