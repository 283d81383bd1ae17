"""The Python clients."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from foreword import AsyncClient, Client, InputError, Refused, Unreachable
from tests.support import wait_until
from tests.wire import PROSE, learnt


def test_threads_share_a_client_through_a_crash_and_nothing_counts_twice(serve):
    server, client = serve()

    def work(name):
        for i in range(150):
            assert client.feed(f"{name} {i}\n", stream=name) == {"position": 3 * (i + 1)}
            assert client.score(name)["scores"]["tokens"] == [name, "\n"]
            with pytest.raises(Refused):
                client.score("x", cursor=1)

    with ThreadPoolExecutor(8) as pool:
        results = pool.map(work, "abcdefgh")
        wait_until(lambda: client.stats()["tokens"] > 100)
        server.kill()
        server.start()
        list(results)
    assert client.stats()["tokens"] == 8 * 150 * 3


def test_tasks_share_an_async_client(serve):
    server, blocking = serve()

    async def main():
        async with AsyncClient(server.endpoints["bind"], masks=[r"\d+"]) as client:
            await asyncio.gather(*(client.feed(f"{'a' * i} 7\n", stream="s") for i in range(1, 99)))
            assert learnt(server) == [f"{'a' * i} \ufffc\n" for i in range(1, 99)]
            assert (await client.score("a 12"))["scores"]["tokens"] == ["a", " 12", "\n"]
            assert await client.predict("a") == blocking.predict("a")
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(client.feed(PROSE, stream="cancelled"), 0)
            with pytest.raises(Refused):
                await client.score("x", cursor=1)
            await client.close_stream("s")
            assert (await client.snapshot())["snapshot"] == (await client.stats())["records"]

    asyncio.run(main())


def test_text_past_the_size_of_a_request_goes_in_pieces(serve):
    server, client = serve("--experts", "kn", "--snapshot-every", 10**9)
    text = "👩" * 300_000 + "\n" + PROSE * 3
    assert (
        "".join(client.feed(text, scores=True)["scores"]["tokens"])
        == text
        == "".join(learnt(server))
    )
    assert client.feed(["👩" * 4096] * 70, stream="tokens") == {"position": 70}


def test_a_client_outlives_its_servers_state(serve):
    first, client = serve()
    client.feed("one\n")
    first.kill()
    serve("--bind", first.endpoints["bind"], state="another")
    assert client.feed("two\n") == {"position": 2}


def test_no_call_hangs_when_the_server_is_gone_or_frozen(serve):
    server, client = serve(timeout=0.5)
    process = psutil.Process(server.process.pid)
    for stop in process.suspend, server.kill:
        stop()
        with pytest.raises(Unreachable, match=r"no answer for 0\.5 seconds"):
            client.feed("lost\n")
    with pytest.raises(Unreachable):
        asyncio.run(AsyncClient(server.endpoints["bind"], timeout=0.2).stats())
    server.start()
    assert client.feed("found\n") == {"position": 2}


@pytest.mark.parametrize(
    "wrong", [{"endpoint": 7}, {"timeout": "1"}, {"timeout": 0}, {"masks": [3]}], ids=str
)
def test_bad_arguments_are_named(wrong):
    with pytest.raises(InputError):
        Client(**{"endpoint": "ipc://nobody"} | wrong)


def test_closing_fails_waiting_calls_and_ends_the_thread(tmp_path):
    before = set(threading.enumerate())
    client = Client(f"ipc://{tmp_path}/nobody", timeout=600)
    threading.Timer(0.2, client.close).start()
    for _ in "waiting", "afterwards":
        with pytest.raises(Unreachable, match="closed"):
            client.stats()
    wait_until(lambda: set(threading.enumerate()) <= before)


@pytest.mark.parametrize(
    "text", [b"bytes", None, "fine\n" * 2000 + "\udc80", ["fine"] * 99 + [""]], ids=range(4)
)
def test_bad_input_is_refused_before_any_is_sent(shared, text):
    with Client(shared.endpoints["bind"]) as client:
        with pytest.raises((InputError, Refused)):
            client.feed(text)
        assert client.stats()["records"] == 0
