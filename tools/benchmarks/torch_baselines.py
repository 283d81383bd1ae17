"""The FOFE net and the TFRBM in PyTorch, as its users would write them.

Each scores a batch of ids exactly, and then learns from it. `read` takes (streams, steps) ids and
returns their summed cost in nats.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_AT_ONCE = 1 << 19
"""Elements of the RBM's (tokens, words, units) array that a CPU works on, to stay in its cache."""


class _Sampling(nn.Module):
    """A word table over a fixed unigram, which learns from noise words by sparse Adagrad."""

    def __init__(self, recipe: Mapping[str, Any], unigram: Tensor, streams: int) -> None:
        super().__init__()
        self.recipe, self.prior, noise = recipe, unigram.log(), unigram ** recipe["noise_power"]
        self.noise = noise / noise.sum()
        self.offsets = self.prior - (recipe["noise"] * self.noise).log()
        self.words = nn.Embedding(len(unigram), recipe["width"], sparse=True)
        self.bias = nn.Embedding(len(unigram), 1, sparse=True)
        nn.init.normal_(self.words.weight, std=0.05)
        nn.init.zeros_(self.bias.weight)
        self.recent = torch.zeros((streams, recipe["window"]), dtype=torch.long)

    def prepare(self, layers: nn.Module) -> None:
        tables = [self.words.weight, self.bias.weight]
        self.optimiser = torch.optim.Adagrad(
            [
                {"params": tables, "lr": self.recipe["table_rate"]},
                {"params": layers.parameters(), "lr": self.recipe["layer_rate"]},
            ],
            initial_accumulator_value=1e-3,
        )

    def history(self, ids: Tensor) -> Tensor:
        """The embeddings of the last `window` words and of `ids`."""
        history = torch.cat([self.recent, ids], dim=1)
        self.recent = history[:, ids.shape[1] :]
        return self.words(history)

    def cost(self, logits: Tensor, targets: Tensor) -> Tensor:
        biased = logits.add_(self.bias.weight[:, 0] + self.prior)
        return functional.cross_entropy(biased, targets, reduction="sum")

    def draw(self) -> Tensor:
        return torch.multinomial(self.noise, self.recipe["noise"], replacement=True)

    def offset(self, ids: Tensor) -> Tensor:
        return self.bias(ids)[:, 0] + self.offsets[ids]

    def learn(self, loss: Tensor) -> None:
        self.optimiser.zero_grad()
        loss.backward()
        with torch.sparse.check_sparse_tensor_invariants(False):
            self.optimiser.step()


class Fofe(_Sampling):
    """The codes are a product with a matrix of powers, as in Zhang et al. (2015). Learns by NCE."""

    def __init__(self, recipe: Mapping[str, Any], unigram: Tensor, streams: int) -> None:
        super().__init__(recipe, unigram, streams)
        steps, window = recipe["batch"] // streams, recipe["window"]
        age = torch.arange(steps)[:, None] + window - 1 - torch.arange(steps + window)
        codes = [(alpha, age) for alpha in recipe["alphas"]] + [(recipe["alphas"][0], age - 1)]
        self.powers = torch.stack(
            [(1 - a**2) ** 0.5 * (k >= 0) * a ** k.clamp(min=0) for a, k in codes], dim=1
        ).flatten(0, 1)
        self.layers = nn.Sequential(
            nn.Linear(len(codes) * recipe["width"], recipe["hidden"]),
            nn.ReLU(),
            nn.Linear(recipe["hidden"], recipe["width"], bias=False),
        )
        self.prepare(self.layers)

    def read(self, ids: Tensor) -> float:
        targets, noise = ids.flatten(), self.draw()
        query = self.layers((self.powers @ self.history(ids)).reshape(len(targets), -1))
        with torch.no_grad():
            cost = self.cost(query @ self.words.weight.T, targets)
        of_data = (query * self.words(targets)).sum(dim=1) + self.offset(targets)
        of_noise = query @ self.words(noise).T + self.offset(noise)
        self.learn(functional.softplus(-of_data).sum() + functional.softplus(of_noise).sum())
        return cost.item()


class Tfrbm(_Sampling):
    """A word's logit is its free energy: a sum of softplus over the hidden units."""

    def __init__(self, recipe: Mapping[str, Any], unigram: Tensor, streams: int) -> None:
        super().__init__(recipe, unigram, streams)
        width, hidden = recipe["width"], recipe["hidden"]
        self.context = nn.Linear(recipe["window"] * width, hidden)
        self.word, self.link = nn.Linear(width, hidden, False), nn.Linear(hidden, hidden, False)
        nn.init.constant_(self.context.bias, recipe["rest"])
        self.state = torch.zeros((streams, hidden))
        self.prepare(nn.ModuleList([self.context, self.word, self.link]))

    def read(self, ids: Tensor) -> float:
        targets, noise, window = ids.flatten(), self.draw(), self.recipe["window"]
        history = self.history(ids)
        drive = self.context(history[:, :-1].unfold(1, window, 1).flatten(2))
        came, before = self.word(history[:, window:]), []
        with torch.no_grad():
            for step in (drive + came).unbind(1):
                before.append(self.state)
                self.state = torch.sigmoid(step + self.link(self.state))
        inputs = (drive + self.link(torch.stack(before, dim=1))).flatten(0, 1)
        with torch.no_grad():
            cost = self.cost(_free_energy(inputs, self.word(self.words.weight)), targets)
        of_data = functional.softplus(inputs + came.flatten(0, 1)).sum(dim=1) + self.offset(targets)
        of_noise = _free_energy(inputs, self.word(self.words(noise))) + self.offset(noise)
        self.learn(-torch.column_stack([of_data, of_noise]).log_softmax(dim=1)[:, 0].sum())
        return cost.item()


def _free_energy(inputs: Tensor, words: Tensor) -> Tensor:
    tokens = max((1 << 28 if inputs.is_cuda else _AT_ONCE) // words.numel(), 1)
    parts = inputs.split(tokens)
    return torch.cat([functional.softplus(each[:, None] + words).sum(dim=2) for each in parts])
