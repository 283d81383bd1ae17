"""The experts of one model: building their hosts, and sending each its requests."""

import json
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from foreword.engine.alphabets.vocabulary import Vocabulary
from foreword.engine.config.settings import Settings
from foreword.engine.core.counts_host import CountsHost, SharingHost
from foreword.engine.core.thread_host import ThreadHost
from foreword.engine.experts.builders import COUNTING_SPECS, as_expert
from foreword.protocol import trees
from foreword.protocol.expert import ExpertContext
from foreword.protocol.messages import CountOnly, Ids, Predict, Read, Request, Save, Setup, Text
from foreword.protocol.spec import Outputs
from foreword.protocol.trees import Tree
from foreword.workers import registry
from foreword.workers.host import Host, LocalHost, host_expert

if TYPE_CHECKING:  # An engine in one process needs no ZeroMQ.
    from foreword.engine.core.supervisor import Supervisor

Kind = TypeVar("Kind")


def outputs_of(settings: Settings, saved: Mapping[str, Tree]) -> dict[str, Outputs]:
    """Name the columns and signals of each expert, in the mixer's order."""

    def outputs(name: str) -> Outputs:
        if name in settings.recipes:
            return registry.outputs(settings.recipes[name])
        if name == "counts":
            return Outputs([f"order {n}" for n in range(2, settings.order + 1)])
        if name in COUNTING_SPECS:
            return COUNTING_SPECS[name].outputs(settings, saved.get(name))
        return Outputs(["main"])  # A merged model.

    return {name: outputs(name) for name in settings.experts}


class ExpertPool:
    """Holds a host for each expert. Those with recipes run in workers, if there is a supervisor."""

    def __init__(
        self,
        settings: Settings,
        supervisor: "Supervisor | None",
        words: Vocabulary,
        saved: Mapping[str, Tree],
    ) -> None:
        self.supervisor, self.outputs = supervisor, outputs_of(settings, saved)
        specs = {name: registry.find(each["model"]) for name, each in settings.recipes.items()}
        self.versions = {name: spec.version for name, spec in specs.items()}
        self.reading_text = {name for name, spec in specs.items() if spec.needs_text}
        """The experts that get words as well as ids."""
        self.repeating = [n for n in settings.experts if n not in specs and _repeats_stream(n)]
        """The experts that are no use without a stream."""
        self.counting: list[Any] = []
        """The count-based models, in order."""
        self._counts = CountsHost() if settings.unsmoothed else None
        # Workers are listed last, and must hear first to work beside the local experts.
        self._by_urgency = {
            name: (self._host_recipe if name in specs else self._host_counting)(
                name, settings, words, saved.get(name)
            )
            for name in reversed(settings.experts)
        }
        self.hosts = {name: self._by_urgency[name] for name in settings.experts}
        self._threaded = [each for each in self.hosts.values() if isinstance(each, ThreadHost)]

    def _host_counting(
        self, name: str, settings: Settings, words: Vocabulary, saved: Tree | None
    ) -> Host:
        if name == "counts" and self._counts:
            return self._counts
        if not (spec := COUNTING_SPECS.get(name)):
            from foreword.engine.core.parts import Part  # It has an engine of its own.

            self.counting.insert(0, part := Part(saved))
            return LocalHost(part, saved)
        model = spec.build(settings, words, saved)
        self.counting.insert(0, model)
        if name == "kn" and self._counts:
            return SharingHost(as_expert(model), saved, self._counts)
        return (ThreadHost if spec.threaded else LocalHost)(as_expert(model), saved)

    def _host_recipe(
        self, name: str, settings: Settings, words: Vocabulary, saved: Tree | None
    ) -> Host:
        recipe = settings.recipes[name]
        text = tuple(words.words) if name in self.reading_text else ()
        if not self.supervisor:
            context = ExpertContext(
                name, len(words), text, settings.seed, "cpu", settings.pretokenized
            )
            return host_expert(recipe, context, saved)
        state = b"" if saved is None else b"".join(trees.pack(saved))
        setup = Setup(
            name, json.dumps(recipe), settings.seed, len(words), state, text, settings.pretokenized
        )
        return self.supervisor.add(setup)

    def find(self, kind: type[Kind]) -> Kind | None:
        """Return the count-based model of this class, if there is one."""
        return next((each for each in self.counting if isinstance(each, kind)), None)

    @property
    def ngrams(self) -> list[Any]:
        """The models that have an `order`, and n-grams to match."""
        return [each for each in self.counting if hasattr(each, "matches")]

    def matches(self, ids: Ids) -> Sequence[int]:
        """Return the length of the longest n-gram that any model has for each id, at least 1."""
        found = (each.matches(ids) for each in self.ngrams)
        return [max(each) for each in zip([1] * len(ids), *found, strict=True)]

    def submit(self, request: Request, instead: Mapping[str, Request] | None = None) -> None:
        """Send a request to every expert, but for those that are named in `instead`."""
        plain = request
        if self.reading_text and isinstance(request, Read | Predict | CountOnly):
            plain = replace(request, text=Text())
        for name, host in self._by_urgency.items():
            own = request if name in self.reading_text else plain
            host.submit(instead.get(name, own) if instead else own)

    def request_saves(self, lend: bool) -> list[tuple[Tree, Callable[[], Tree]]]:
        """Ask every expert for its state, as its next reply.

        An expert in this process replies with an empty tree. Each of those is returned, with the
        function that copies what belongs in it.
        """
        copies: list[tuple[Tree, Callable[[], Tree]]] = []
        for host in self.hosts.values():
            if not isinstance(host, LocalHost):
                host.submit(Save())
                continue
            save = host.expert.save
            if isinstance(host, ThreadHost):
                host.catch_up()
                save = save if lend else _copying(save)
            copies.append(({}, save))
            host.replies.append(copies[-1][0])
        return copies

    def wait(self) -> None:
        """Block until a thread or a worker may have answered."""
        if not any(host.wait() for host in self._threaded) and self.supervisor:
            self.supervisor.wait()


def _repeats_stream(name: str) -> bool:
    return name in COUNTING_SPECS and COUNTING_SPECS[name].repeats_stream


def _copying(save: Callable[[], Tree]) -> Callable[[], Tree]:
    return lambda: deepcopy(save())
