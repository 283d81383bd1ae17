"""What the expert learns beyond its window."""

import pytest
from numpy.testing import assert_allclose

from foreword.experts import ExpertContext
from foreword.protocol import trees
from foreword.testing import check_expert
from foreword.workers.pretrained.settings import PretrainedSettings
from tests.workers.pretrained.conftest import TEXT

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")

from foreword.workers.pretrained import adapter, corrector, expert  # noqa: E402
from foreword.workers.pretrained.pointer import Pointer  # noqa: E402
from tests.workers.pretrained.test_expert import expert_of, logs, written  # noqa: E402

TOKENS = written(TEXT[:5000])


@pytest.fixture
def short_periods(monkeypatch):
    for module in corrector, expert:
        monkeypatch.setattr(module, "PERIOD", 16)


def taught(folder, tokens=TOKENS, **options):
    logs(model := expert_of(folder, window=256, **options), tokens, learn=True)
    return model


def test_the_contract_holds_while_it_learns_and_overwrites(tiny, short_periods):
    settings = {"name": tiny, "window": 64, "recall": 70}
    check_expert("pretrained", settings, tolerance=2e-3, lengths=(60,))


def test_corrected_rows_are_distributions(any_tiny):
    model, tree = taught(any_tiny), ((0, 70, 71), [72, 73, 74], [0, 0, 1], [0])
    rows = model._corrector.run(*tree).rows
    assert_allclose(rows.sum(axis=1), 1, 1e-5)
    assert rows.min() > 0
    assert abs(rows - model.transformer.run(*tree)).sum(axis=1).min() > 0.3


def test_the_pointer_recalls_a_passage_from_beyond_the_window(tiny, monkeypatch):
    monkeypatch.setattr(adapter, "_RATE", 1e-9)
    text = TOKENS[:1024]
    kept, lost = (logs(taught(tiny, text, recall=n), text[:300], 1).mean() for n in (5000, 50))
    assert kept > lost + 2


def test_predictions_are_corrected_too(tiny):
    def predicted(recall):
        context = ExpertContext("p", 4, ["", "\n", "list", "name"])
        model = expert.PretrainedExpert(PretrainedSettings(tiny, recall=recall), context)
        logs(model, written("the target list\nand a name\n" * 70), learn=True)
        logs(model, ["the", " target"], 1)
        return model.predict(1).probs[2, 0]

    assert predicted(1000) > 1.5 * predicted(0)


def test_the_adapter_carries_over_to_new_text(any_tiny, monkeypatch):
    new = written(TEXT[5000:6500])
    adapted = logs(taught(any_tiny, recall=300), new).mean()
    monkeypatch.setattr(adapter, "_RATE", 1e-9)
    assert adapted > logs(taught(any_tiny, recall=300), new).mean() + 0.1


def test_many_alike_examples_gain_at_most_a_nat_in_a_step():
    torch.manual_seed(0)
    states, errors = torch.randn(2, 2, 8).repeat(1, 128, 1)
    (learner := adapter.Adapter(8, 8)).learn(states, errors, torch.randn(100, 8))
    gains = (learner.shifts(states) * errors).sum(1) / adapter._SMOOTHING
    assert 0.5 < gains.min() <= gains.max() < 1.1


def test_the_pointer_learns_by_the_true_slope():
    torch.manual_seed(0)
    pointer, came, places = Pointer(8, 100), torch.arange(3), torch.arange(3)
    pointer.remember(torch.randn(100, 8), torch.arange(100) % 5, torch.rand(100), refit=True)
    states, rows = torch.randn(3, 8), torch.rand(3, 5).softmax(1)

    def mixed():
        votes = pointer.mix(result := rows.clone(), states, torch.tensor([10, 50, 90]))
        return votes, result[places, came]

    votes, before = mixed()
    for feature, slope in enumerate(votes.slopes(places, came, before).T):
        pointer._weights[feature] += 0.005
        assert_allclose((mixed()[1] / before).log() / 0.005, slope, 0.1, 1e-3)
        pointer._weights[feature] -= 0.005


def test_its_state_stops_growing_and_a_fork_leaves_it_alone(tiny, short_periods):
    def packed(model):
        return b"".join(trees.pack(model._corrector.save()))

    model = taught(tiny, TOKENS[:300], recall=200)
    early = packed(model)
    model.copy_stream(0, -1)
    logs(model, TOKENS[:300], -1)
    assert packed(model) == early
    logs(model, TOKENS[:512], learn=True)
    assert packed(model) != early
    assert len(packed(model)) < 1.2 * len(early)


def test_a_state_with_only_habits_scores_as_it_did_and_then_learns_more(tiny):
    old, new = taught(tiny, TOKENS[:600], recall=0), expert_of(tiny, window=256)
    saved = old.save()
    assert saved.keys() == {"known", "habits", "digest", "streams"}
    assert saved["habits"].keys() == {"seen", "expected", "factors", "steps"}
    new.load(saved)
    before, after = (logs(each, TOKENS, learn=True) for each in (old, new))
    assert_allclose(after[:150], before[:150], atol=1e-4)
    assert after.mean() > before.mean() + 0.1
