"""The interface to the CPU or GPU that holds a model's arrays and runs its kernels."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

from foreword.protocol.messages import Ids

Array = Any
"""A float32 or int32 array of the device's namespace: numpy or CuPy."""


class Running(NamedTuple):
    """Streams' recurrent states, a row each. Tokens `edges[i]:edges[i + 1]` use row `rows[i]`."""

    states: Array
    rows: Ids
    edges: Ids


Recorder = Callable[[Callable[..., Array], Hashable, Running, int, Sequence[Any]], Array]
"""Runs a step function on the device, as a single launch once it has been recorded.

It takes the step, a key for its recording, the states, the most streams, and the host's arrays.
"""


@runtime_checkable
class Device(Protocol):
    """An array namespace and its kernels. `kernels.reference` defines what each computes.

    An array that a kernel changes in place must be contiguous.
    """

    name: str
    xp: Any
    rows_at_once: int
    """Word table rows per chain of array operations: few enough to stay in a CPU's cache."""

    def upload(self, array: Any) -> Array: ...

    def fetch(self, array: Array) -> Callable[[], Any]:
        """Start a copy to the host, and return a function that waits for only that copy."""

    def download(self, array: Array) -> Any:
        """Copy an array to the host. Only this and `fetch`'s result wait for the device."""

    def recorder(self) -> Recorder | None:
        """Return a way to repeat one expert's step as a single launch, if launches are costly."""

    def matmul(self, a: Array, b: Array) -> Array:
        """Return `a @ b` for learning."""

    def product(self, a: Array, b: Array) -> Array:
        """Return `a @ b` for scoring. On the CPU, no row's result depends on the other rows."""

    def dot_logits(self, hidden: Array, table: Array) -> Array: ...

    def rbm_logits(self, on: Array, gain: Array, direct: Array = None) -> Array:
        """Return an RBM's logit for each token and word. Needs `log(1 + gain)` within +-5.

        Any `direct` logits are added, and may be overwritten.
        """

    def rbm_logits_of_one(self, on: Array, gain: Array) -> Array:
        """Return `rbm_logits` for one token, which may round differently."""

    def rbm_moments(self, on: Array, gain: Array, weights: Array) -> tuple[Array, Array]: ...

    def rbm_filter(self, drive: Array, link: Array, runs: Running) -> Array: ...

    def cell_scan(self, drive: Array, link: Array, runs: Running) -> Array: ...

    def cell_slopes(self, trace: Array, link: Array, d_outputs: Array, steps: int) -> Array: ...

    def fofe_scan(self, x: Array, alphas: Array, runs: Running) -> Array: ...

    def softmax_summary(self, logits: Array, bias: Array, targets: Array) -> Array: ...

    def echoes(
        self,
        logits: Array,
        bias: Array,
        log_totals: Array,
        history: Array,
        places: Array,
        fading: Array,
        power: float,
    ) -> Array: ...

    def contrast(
        self, of_data: Array, of_noise: Array, offsets: Array, sampled: bool
    ) -> tuple[Array, Array]: ...

    def collect(self, table: Array, index: Array, shares: Array) -> Array: ...

    def spread(self, out: Array, index: Array, shares: Array, rows: Array) -> None: ...

    def adagrad(
        self, table: Array, energy: Array, index: Array, gradient: Array, rate: float, decay: float
    ) -> None: ...
