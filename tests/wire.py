"""Plain ZeroMQ sockets and commands, as a user with only the docs would use them."""

import subprocess
from pydoc_data.topics import topics

import msgpack
import zmq

from foreword.engine.storage.log import read_segment
from tests.support import strict_json
from tools.support.server import ENVIRONMENT, FOREWORD

PROSE = topics["assignment"][:6000] + "\nnaïve 中文 👩‍💻\n"


def connect(stack, kind, endpoint):
    socket = stack.enter_context(zmq.Context.instance().socket(kind))
    socket.linger, socket.rcvtimeo, socket.sndtimeo = 0, 60_000, 60_000
    socket.connect(endpoint)
    return socket


def packed(op, **fields):
    return msgpack.packb({"v": 1, "op": op} | fields)


def ask(socket, op, **fields):
    socket.send(packed(op, **fields))
    return msgpack.unpackb(socket.recv())


def run(*args, **options):
    options = {"input": b"", "timeout": 120, "env": ENVIRONMENT} | options
    return subprocess.run([*FOREWORD, *map(str, args)], capture_output=True, **options)


def run_json(*args, **options):
    done = run(*args, "--json", **options)
    assert (done.returncode, done.stderr) == (0, b"")
    return strict_json(done.stdout)


def start(stack, *args, env=ENVIRONMENT):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    process = subprocess.Popen([*FOREWORD, *map(str, args)], bufsize=0, env=env, **pipes)
    stack.enter_context(process)
    stack.callback(process.kill)
    return process


def replayed(folder, text, *flags):
    """The lines of `replay --scores`."""
    run_json("replay", "-", "--scores", folder / "scores", *flags, input=text.encode())
    return [strict_json(line) for line in (folder / "scores").read_text().splitlines()]


def learnt(server):
    """The lines in the log of a server that has taken no snapshot yet."""
    records = read_segment(server.state / f"log-{0:016}", 0).records
    return "".join(record.text for record in records).splitlines(keepends=True)
