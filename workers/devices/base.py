"""The interface to the CPU or GPU that holds a model's arrays and runs its kernels."""

from collections.abc import Callable, Hashable, Sequence
from enum import IntEnum
from typing import Any, NamedTuple, Protocol, runtime_checkable

from foreword.protocol.messages import Ids

Array = Any
"""A float32 or int32 array of the device's namespace: numpy or CuPy."""


class Loss(IntEnum):
    """How `contrast` tells a token from the noise words. The kernels know these by number."""

    NCE = 0
    SAMPLED = 1
    ESTIMATED_NCE = 2


class Running(NamedTuple):
    """Streams' recurrent states, a row each. Tokens `edges[i]:edges[i + 1]` use row `rows[i]`."""

    states: Array
    rows: Ids
    edges: Ids


HostWork = Callable[[], Sequence[Any] | None]
"""The host's part of a step. It returns any arrays for the device: float32, int32 or bool."""


class Recorder(Protocol):
    """Repeats an expert's steps, each as a single launch."""

    def run(self, form: Hashable, step: Callable[[], Array]) -> Array:
        """Do what `step` does, and return its result.

        `step` itself is called only to record it, so all steps of one `form` must do the same work
        on arrays of the same shapes. They must change lasting arrays in place, and leave all that
        varies to `Device.on_host`, `maybe` and `afterwards`. The `rows` and `edges` of a `Running`
        are read again at each launch.
        """

    def forget(self) -> None:
        """Drop the recordings, which is needed when a lasting array has been replaced."""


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
        """Return a new `Recorder`, if launches are costly."""

    def on_host(self, work: HostWork, room: int = 0) -> list[Array]:
        """Call `work`, and upload its arrays.

        A recorded step does all such work again before each launch, in the same order. The arrays'
        shapes must not change, except that the last may be flat with up to `room` elements.
        """

    def maybe(self, decide: Callable[[], bool]) -> Array | None:
        """Return the host's decision as a condition for `xp.where`, or None to skip the work."""

    def afterwards(self, work: Callable[[], None]) -> None:
        """Call `work`, which may wait for the device: now, or after each launch of this step."""

    def matmul(self, a: Array, b: Array) -> Array:
        """Return `a @ b` for learning."""

    def product(self, a: Array, b: Array) -> Array:
        """Return `a @ b` for scoring. On the CPU, no row's result depends on the other rows."""

    def dot_logits(self, hidden: Array, table: Array) -> Array: ...

    def rbm_logits(self, on: Array, gain: Array, direct: Array = None) -> Array:
        """Return an RBM's logit for each token and word. Each factor must be within e ** +-5.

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
        self, of_data: Array, of_noise: Array, offsets: Array, loss: Loss
    ) -> tuple[Array, Array]: ...

    def collect(self, table: Array, index: Array, shares: Array) -> Array: ...

    def spread(self, out: Array, index: Array, shares: Array, rows: Array) -> None: ...

    def adagrad(
        self,
        table: Array,
        energy: Array,
        index: Array,
        gradient: Array,
        rate: float,
        decay: float,
        pace: Array | float = 1,
    ) -> None:
        """Step at `rate * pace`. In a recorded step, `pace` may be an array of one number."""
