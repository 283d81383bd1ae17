"""The online LSTM that the engine is compared with. It scores each batch and then learns it."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from foreword.protocol.messages import Ids


@dataclass(frozen=True)
class LstmSettings:
    """The defaults are the best that `python -m tools.tune_lstm` found on the Penn Treebank."""

    width: int = 512
    layers: int = 1
    tied: bool = True
    """Whether words are predicted by their input embeddings."""
    streams: int = 8
    """Parts of the text that are read side by side. One alone is several times slower."""
    steps: int = 35
    rate: float = 2e-3
    momentum: float = 0.0
    """Adam's first beta. At 0 it is RMSprop."""
    anneal: int = 10**9
    """The rate is divided by the square root of 1 + tokens read / `anneal`."""
    weight_decay: float = 0.05


class Lstm(nn.Module):
    """The model of Zaremba et al. (2014), with AdamW and without dropout, since it has one pass."""

    def __init__(self, words: int, settings: LstmSettings) -> None:
        super().__init__()
        self.settings, self.tokens, width = settings, 0, settings.width
        self.embedding = nn.Embedding(words, width)
        self.layers = nn.LSTM(width, width, settings.layers)
        self.output = nn.Linear(width, words)
        nn.init.uniform_(self.embedding.weight, -0.1, 0.1)
        if settings.tied:
            self.output.weight = self.embedding.weight
        self.optimiser = torch.optim.AdamW(
            self.parameters(),
            betas=(settings.momentum, 0.999),
            weight_decay=settings.weight_decay,
            fused=True,
        )
        self.last = torch.zeros((1, settings.streams), dtype=torch.long)
        self.state: tuple[Tensor, ...] | None = None

    def read(self, ids: Tensor) -> float:
        """Take (streams, steps) ids, and return their summed cost in nats."""
        hidden, state = self.layers(self.embedding(torch.cat([self.last, ids.T[:-1]])), self.state)
        loss = functional.cross_entropy(self.output(hidden).flatten(0, 1), ids.T.flatten())
        self.optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self.parameters(), 1.0)
        slowing = (1 + self.tokens / self.settings.anneal) ** 0.5
        self.optimiser.param_groups[0]["lr"] = self.settings.rate / slowing
        self.optimiser.step()
        self.tokens += ids.numel()
        self.last, self.state = ids.T[-1:], tuple(each.detach() for each in state)
        return loss.item() * ids.numel()


def start(texts: Sequence[Ids], settings: LstmSettings) -> tuple[Lstm, list[Sequence[Tensor]]]:
    """Return a seeded model for these texts' words, and each text's batches."""
    torch.manual_seed(0)
    torch.set_flush_denormal(True)  # Adam's moments for rare words would slow it severalfold.
    streams = settings.streams
    return Lstm(1 + max(int(each.max()) for each in texts), settings), [
        torch.tensor(each[: len(each) // streams * streams], dtype=torch.long)
        .view(streams, -1)
        .split(settings.steps, dim=1)
        for each in texts
    ]
