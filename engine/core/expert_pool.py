"""The experts of one model: building their hosts, and sending each its requests."""

import json
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from foreword.engine.alphabets.base import Alphabet
from foreword.engine.config.kinds import ArpaSettings, CacheSettings, TableSettings
from foreword.engine.config.settings import Settings
from foreword.engine.core.side_threads import SideThreads
from foreword.engine.core.thread_host import ThreadHost
from foreword.engine.experts.backoff_table import ORDER
from foreword.engine.experts.cache import Cache
from foreword.engine.experts.kneser_ney import KneserNey
from foreword.protocol import trees
from foreword.protocol.expert import BuiltInExpert, ExpertContext
from foreword.protocol.messages import (
    CountOnly,
    Ids,
    Overhear,
    Predict,
    Read,
    Request,
    Save,
    Setup,
    Text,
)
from foreword.protocol.trees import Tree
from foreword.workers import registry
from foreword.workers.host import Host, LocalHost, host_expert

if TYPE_CHECKING:  # An engine in one process needs no ZeroMQ.
    from foreword.engine.core.supervisor import Supervisor


def own_settings(name: str, model: Settings, saved: Any) -> Any:
    """Return the settings that an expert's spec takes, given the model's and what it saved."""
    if name in model.recipes:
        return registry.settings(model.recipes[name])
    raw_text = not (model.pretokenized or model.vocab_size)
    if name == "kn":
        uniform, alone = not raw_text or model.vocabulary is not None, len(model.experts) == 1
        return TableSettings(model.order, model.pretokenized, uniform, alone, model.unsmoothed)
    if name == "cache":
        return CacheSettings(model.line_ends and raw_text)
    return ArpaSettings(int(saved["cells"][ORDER])) if name == "arpa" else saved


class ExpertPool:
    """Holds a host for each expert, in a worker if its spec says so and there is a supervisor."""

    def __init__(
        self,
        settings: Settings,
        supervisor: "Supervisor | None",
        alphabet: Alphabet,
        saved: Mapping[str, Tree],
    ) -> None:
        self.supervisor, self._settings, self._alphabet = supervisor, settings, alphabet
        names = [name for name in settings.experts if name != "counts" or not settings.unsmoothed]
        own = {name: own_settings(name, settings, saved.get(name)) for name in names}
        self.outputs = {name: settings.spec(name).outputs(own[name]) for name in names}
        self.versions = {name: settings.spec(name).version for name in settings.recipes}
        self.reading_text = {name for name in names if settings.spec(name).needs_text}
        """The experts that get words as well as ids."""
        workers = sum(settings.spec(name).place == "worker" for name in names) if supervisor else 0
        self.threads = SideThreads(workers, supervisor.bell.ring if supervisor else None)
        # Workers are listed last, and must hear first to work beside the local experts.
        self._by_urgency = {n: self._host(n, own[n], saved.get(n)) for n in reversed(names)}
        self.hosts = {name: self._by_urgency[name] for name in names}
        self.local = [each.expert for each in self.hosts.values() if isinstance(each, LocalHost)]
        """The experts in this process."""
        self.built_in = [each for each in self.local if isinstance(each, BuiltInExpert)]
        self.table = next((each for each in self.local if isinstance(each, KneserNey)), None)
        self.caches = next((each for each in self.local if isinstance(each, Cache)), None)

    def _host(self, name: str, own: Any, saved: Tree | None) -> Host:
        model, spec, words = self._settings, self._settings.spec(name), self._alphabet
        text = tuple(words.words) if spec.needs_text else ()
        fixed = model.vocab_size is not None
        if spec.place == "worker" and self.supervisor:
            state = b"" if saved is None else b"".join(trees.pack(saved))
            start = json.dumps(model.recipes[name]), model.seed, len(words), state, text
            return self.supervisor.add(Setup(name, *start, model.pretokenized, fixed))
        facts = len(words), text, model.seed, "cpu", model.pretokenized
        context = ExpertContext(name, *facts, fixed=fixed, widths=words.widths)
        if name in model.recipes:
            return host_expert(model.recipes[name], context, saved)
        expert = resolve_name(spec.factory)(own, context)
        if spec.place == "thread" and (thread := self.threads.new(name)):
            return ThreadHost(expert, saved, thread)
        return LocalHost(expert, saved)

    @property
    def order(self) -> int:
        """The length of the longest n-grams that any expert has, or else 1."""
        return max([1, *(each.order for each in self.built_in)])

    def matches(self, ids: Ids) -> Sequence[int]:
        """Return the length of the longest n-gram that any expert has for each id, at least 1."""
        self.threads.catch_up()
        found = (each.matches(ids) for each in self.built_in)
        return [max(each) for each in zip([1] * len(ids), *found, strict=True)]

    def submit(self, request: Request, instead: Mapping[str, Request] | None = None) -> None:
        """Send a request to every expert, but for those that are named in `instead`."""
        plain = request
        if self.reading_text and isinstance(request, Read | Predict | CountOnly | Overhear):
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
        self.threads.catch_up()
        for host in self.hosts.values():
            if not isinstance(host, LocalHost):
                host.submit(Save())
                continue
            save = host.expert.save
            if host.expert is self.table and not lend:
                save = _copying(save)
            copies.append(({}, save))
            host.replies.append(copies[-1][0])
        return copies

    def wait(self) -> None:
        """Block until a thread or a worker may have answered."""
        if self.supervisor:
            self.supervisor.wait()
        else:
            self.threads.wait()


def _copying(save: Callable[[], Tree]) -> Callable[[], Tree]:
    return lambda: deepcopy(save())
