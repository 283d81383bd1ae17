import random


def phrase(seed, length=40, ids=1000):
    return random.Random(seed).choices(range(ids), k=length)


def answer(drafter, prompt, ids, **options):
    """Play an answer out, and return every draft."""
    drafts, at = [], 0
    with drafter.request(prompt, **options) as request:
        while at < len(ids):
            drafts.append(draft := request.draft())
            taken = sum(draft[: n + 1] == ids[at : at + n + 1] for n in range(len(draft)))
            request.extend(ids[at : at + taken + 1])
            at += taken + 1
    return drafts


def next_after(drafter, start, **options):
    with drafter.request([], **options) as request:
        request.extend(start)
        return request.draft(2, cost=0.01)
