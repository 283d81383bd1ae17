"""Hypothesis drives a server through a plain socket, and compares it with a few dictionaries."""

from contextlib import ExitStack

import zmq
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from foreword.engine.text.tokenise import RawTokeniser
from tests.wire import ask, connect

MAX_STREAMS = 2
names = st.sampled_from(["a", "b", "c", "default"])
texts = st.text("ab ,é\n", max_size=90)
producers = st.sampled_from([None, "p", "q"])
steps = st.sampled_from([1, 1, 1, 0, -3, 2])


def count(text):
    return len(RawTokeniser().feed(text + "\n").words) - 1


def test_the_protocol_as_a_state_machine(serve):
    server, _ = serve("--max-streams", MAX_STREAMS, "--snapshot-every", 300)
    # The server outlives each example, so the picture of it does too.
    streams, seqs, totals, crashes = {}, {}, {"closed": 0, "records": 0}, iter(range(5))

    class Machine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.stack = ExitStack()
            self.connect()

        def connect(self):
            self.stack.close()
            self.socket = connect(self.stack, zmq.REQ, server.endpoints["bind"])

        def teardown(self):
            self.stack.close()

        def write(self, op, name, producer, step, **fields):
            """The reply, if the request should have been carried out."""
            last = seqs.get(producer, 0)
            seq = max(last + step, 1) if producer else None
            reply = ask(self.socket, op, stream=name, producer=producer, seq=seq, **fields)
            full = len({*streams, name} - {"default"}) > MAX_STREAMS
            if producer and seq <= last:
                assert reply["duplicate"]
            elif producer and seq > last + 1:
                assert reply["error"] == "out_of_order"
            elif full and op == "feed":
                assert reply["error"] == "too_many_streams"
            else:
                assert reply["duplicate"] is False
                seqs[producer] = seq or 0
                totals["records"] += 1
                return reply

        @rule(name=names, text=texts, producer=producers, step=steps)
        def feed(self, name, text, producer, step):
            if reply := self.write("feed", name, producer, step, text=text, scores=True):
                fed, shown = streams.get(name, ("", ""))
                fed, shown = streams[name] = fed + text, shown + "".join(reply["scores"]["tokens"])
                assert fed.startswith(shown)
                assert "\n" not in fed[len(shown) :]
                assert reply["position"] == len(RawTokeniser().feed(fed).words)

        @rule(name=names, producer=producers, step=steps)
        def close(self, name, producer, step):
            if self.write("close", name, producer, step) and (text := streams.pop(name, [""])[0]):
                totals["closed"] += count(text.removesuffix("\n") + "\n")

        def probe(self, name):
            return ask(self.socket, "score", stream=name, text="a, b"), ask(
                self.socket, "predict", stream=name
            )

        @rule(name=names, text=texts)
        def asking_changes_nothing(self, name, text):
            before = self.probe(name)
            tokens = ask(self.socket, "score", stream=name, text=text)["scores"]["tokens"]
            assert "".join(tokens) == (text and text.removesuffix("\n") + "\n")
            assert ask(self.socket, "predict", stream=name, text=text)["predictions"]
            assert self.probe(name) == before

        @rule()
        def snapshot(self):
            assert ask(self.socket, "snapshot")["snapshot"] == totals["records"]

        @rule(name=names, gently=st.booleans())
        def restart(self, name, gently):
            # Restarts are slow, so they are spread over the run.
            if (
                totals["records"] > totals.get("restarted", 0) + 25
                and next(crashes, None) is not None
            ):
                before, totals["restarted"] = self.probe(name), totals["records"]
                server.stop() if gently else server.kill()
                server.start()
                self.connect()
                assert self.probe(name) == before

        @invariant()
        def counts_agree(self):
            stats = ask(self.socket, "stats")
            tokens = totals["closed"] + sum(count(fed) for fed, _ in streams.values())
            assert (stats["tokens"], stats["records"], stats["streams"]) == (
                tokens,
                totals["records"],
                len(streams),
            )

    run_state_machine_as_test(Machine, settings=settings(max_examples=40, stateful_step_count=40))
    assert totals["restarted"]
