"""Replays recorded requests through a drafter. The answers stand in for the large model."""

import json
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from foreword.engine.drafting.drafter import Drafter
from foreword.engine.evaluation.inputs import json_lines
from foreword.engine.text.reader import Source
from foreword.protocol.api import Name

_FORMS = "a 'prompt' and a 'response' as text, or chat 'messages'"


class _Row(msgspec.Struct):
    prompt: str | None = None
    response: str | None = None
    continues: bool = False
    messages: list[dict[str, Any]] | None = None
    tenant: Name | None = None


def _part(part: dict[str, Any]) -> str:
    """Return a part of a message as a model would read or write it. A picture has no text."""
    if part.get("type") == "tool_use":
        return json.dumps({"name": part["name"], "input": part["input"]}, ensure_ascii=False)
    return str(part.get("text") or part.get("thinking") or _text(part))


def _text(message: dict[str, Any]) -> str:
    content = message.get("content") or ""
    if not isinstance(content, str):
        content = "".join(map(_part, msgspec.convert(content, list[dict[str, Any]])))
    calls = (call["function"] for call in message.get("tool_calls") or ())
    return content + "".join(json.dumps(each, ensure_ascii=False) for each in calls)


def _turns(given: Any) -> tuple[_Row, list[tuple[str, str]]]:
    """Return a row, and for each answer in it the text that comes before and its own."""
    row, turns, before = msgspec.convert(given, _Row), list[tuple[str, str]](), ""
    for message in row.messages or ():
        before += f"\n{message['role']}\n"
        if message["role"] == "assistant":
            turns.append((before, _text(message)))
        before = "" if message["role"] == "assistant" else before + _text(message)
    if row.messages is None and row.prompt is not None and row.response is not None:
        turns.append((row.prompt, row.response))
    elif row.messages is None:
        raise ValueError
    elif row.response is not None:  # A log of calls, each of which repeats the earlier turns.
        turns = [("".join(map("".join, turns)) + before + "\nassistant\n", row.response)]
    "".join(map("".join, turns)).encode()
    return row, turns


def requests(
    source: Source, encode: Callable[[str], list[int]]
) -> Iterator[tuple[list[int], list[int], str | None]]:
    """Yield each request's whole prompt, its answer and its tenant."""
    before = list[int]()
    for row, turns in json_lines(source, _FORMS, _turns):
        before = before if row.continues else []
        for added, answer in turns:
            yield (prompt := before + encode(added)), (ids := encode(answer)), row.tenant
            before = prompt + ids


@dataclass
class Estimate:
    """What drafts of up to `most` ids gain, where each drafted id adds `cost` to a step of 1."""

    drafter: Drafter
    most: int
    cost: float
    requests: int = 0
    tokens: int = 0
    steps: int = 0
    drafted: int = 0
    seconds: float = 0.0

    def add(self, prompt: list[int], answer: list[int], tenant: str | None) -> None:
        began, at = time.process_time(), 0
        with self.drafter.request(prompt, tenant=tenant) as request:
            while at < len(answer):
                draft, end = request.draft(self.most, self.cost), at
                while end + 1 < len(answer) and draft[end - at : end - at + 1] == [answer[end]]:
                    end += 1
                request.extend(answer[at : end + 1])
                at, self.steps, self.drafted = end + 1, self.steps + 1, self.drafted + len(draft)
        self.requests, self.tokens = self.requests + 1, self.tokens + len(answer)
        self.seconds += time.process_time() - began

    def figures(self) -> dict[str, float]:
        return {
            "requests": self.requests,
            "tokens": self.tokens,
            "speedup": self.tokens / (self.steps + self.cost * self.drafted),
            "tokens_per_step": self.tokens / self.steps,
            "drafted_per_step": self.drafted / self.steps,
            "accepted": (self.tokens - self.steps) / max(self.drafted, 1),
            "us_per_step": 1e6 * self.seconds / self.steps,
        }
