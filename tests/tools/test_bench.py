"""The benchmark's own parts. Its speeds are never asserted."""

import math
import subprocess
import sys

import pytest

from foreword.workers.neural.settings import complete
from tests.support import ROOT


def test_a_missing_peer_is_named_and_the_rest_is_measured(tmp_path):
    (text := tmp_path / "a.txt").write_text("a b c\n")
    flags = "--kenlm", tmp_path, "--repeats", "1", "--only", "table", "machine"
    command = [sys.executable, "-m", "tools.bench", text, text, *flags]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, cwd=ROOT)
    assert (done.returncode, "lmplz was not found" in done.stderr) == (0, True)
    assert "| Our kernel for the TFRBM's |" in done.stdout


@pytest.mark.parametrize("name", ["fofe", "tfrbm", "lstm"])
def test_a_pytorch_peer_learns_a_pattern_and_cannot_see_ahead(name):
    torch = pytest.importorskip("torch")
    from tools.benchmarks import lstm
    from tools.benchmarks import torch_baselines as peers

    def perplexity(draw):
        torch.manual_seed(0)
        if name == "lstm":
            peer = lstm.Lstm(8, lstm.LstmSettings(width=256, streams=20))
        else:
            recipe = complete(name, {"batch": 80, "noise": 16, "width": 16, "hidden": 16})
            peer = getattr(peers, name.title())(recipe, torch.full([8], 1 / 8), 20)
        costs = [peer.read(draw(t)) for t in range(40 if name == "lstm" else 200)]
        return math.exp(sum(costs[-10:]) / 800)

    assert perplexity(lambda t: (4 * t + torch.arange(4)).repeat(20, 1) % 8) < 1.5
    assert perplexity(lambda _: torch.randint(8, (20, 4))) > 7.5
