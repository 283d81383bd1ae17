"""A real nginx and a real PostgreSQL on this machine, each under load, and ways to break them."""

import http.client
import os
import random
import shutil
import socket
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

_NGINX = """
daemon off; master_process off; pid {folder}/pid; error_log {folder}/error.log;
events {{}}
http {{
    log_format timed '$remote_addr - $remote_user [$time_local] "$request" $status '
        '$body_bytes_sent "$http_referer" "$http_user_agent" rt=$request_time';
    access_log {folder}/access.log timed;
    {temporary}
    server {{
        listen 127.0.0.1:{port};
        location / {{ proxy_pass http://127.0.0.1:{upstream}; }}
        location /static/ {{ return 200 "static"; }}
    }}
}}
"""
_AGENTS = "curl/8.5.0", "Mozilla/5.0 (X11; Linux x86_64) Firefox/130.0", "okhttp/4.12.0"
_CLIENTS, _PAUSE = 30, 0.2  # Each pauses for so many seconds on average.
_SLOW_TRIGGER = """
CREATE OR REPLACE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN PERFORM pg_sleep(0.05); RETURN NEW; END';
CREATE TRIGGER slow BEFORE UPDATE ON pgbench_accounts FOR EACH ROW EXECUTE FUNCTION slow();
"""


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


class Nginx:
    """A proxy in front of a small application, with clients that pause at random."""

    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.logs = [folder / "access.log", folder / "error.log"]
        self._port, self._upstream_port = _free_port(), _free_port()
        self._delay, self._is_loaded = 1.0, True
        self._start_upstream()
        kinds = "client_body proxy fastcgi uwsgi scgi"
        temporary = " ".join(f"{each}_temp_path {folder}/{each};" for each in kinds.split())
        ports = {"port": self._port, "upstream": self._upstream_port}
        (config := folder / "nginx.conf").write_text(
            _NGINX.format(folder=folder, temporary=temporary, **ports)
        )
        nginx = subprocess.Popen(["nginx", "-e", self.logs[1], "-c", config])
        stack.callback(stack.enter_context(nginx).terminate)
        for seed in range(_CLIENTS):
            threading.Thread(target=self._client, args=[seed], daemon=True).start()

    def _start_upstream(self) -> None:
        service, rng = self, random.Random(0)

        class Handler(BaseHTTPRequestHandler):
            def log_message(self, *_: Any) -> None:
                pass

            def do_GET(self) -> None:
                time.sleep(service._delay * rng.lognormvariate(-4.6, 0.6))
                self.send_response(rng.choices([200, 404, 302, 500], [930, 50, 19, 1])[0])
                self.end_headers()
                self.wfile.write(b"x" * int(rng.lognormvariate(7, 1)))

        ThreadingHTTPServer.request_queue_size = 4 * _CLIENTS
        self._upstream = ThreadingHTTPServer(("127.0.0.1", self._upstream_port), Handler)
        threading.Thread(target=self._upstream.serve_forever, daemon=True).start()

    def _client(self, seed: int) -> None:
        rng = random.Random(seed)
        while True:
            time.sleep(rng.expovariate(1 / _PAUSE))
            path = rng.choice(["/", "/cart", "/static/app.js", f"/items/{rng.randrange(9999)}"])
            connection = http.client.HTTPConnection("127.0.0.1", self._port)
            with closing(connection), suppress(OSError):
                if self._is_loaded:
                    connection.request("GET", path, headers={"User-Agent": rng.choice(_AGENTS)})
                    connection.getresponse().read()

    @contextmanager
    def dead(self) -> Iterator[None]:
        self._upstream.shutdown()
        self._upstream.server_close()
        yield
        self._start_upstream()

    @contextmanager
    def slow(self) -> Iterator[None]:
        self._delay = 20
        yield
        self._delay = 1

    @contextmanager
    def stopped(self) -> Iterator[None]:
        self._is_loaded = False
        yield
        self._is_loaded = True


class Postgres:
    """A database that logs each statement of `pgbench`, with its duration."""

    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.logs, self._folder = [folder / "postgres.log"], folder
        self._user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
        if self._user:
            shutil.chown(folder, self._user)
        self._environment = os.environ | {
            "PGDATA": str(folder / "data"),
            "PGHOST": str(folder),
            "PGDATABASE": "postgres",
        }
        self._start("initdb", "--no-sync").wait()
        self._control("start")
        stack.callback(self._control, "stop")
        self._start("pgbench", "--initialize", "--scale=2", "--quiet").wait()
        self._start_load()
        stack.callback(self._stop_load)

    def _start(self, *command: str) -> subprocess.Popen[bytes]:
        quiet = subprocess.DEVNULL
        return subprocess.Popen(
            command,
            cwd=self._folder,
            env=self._environment,
            user=self._user,
            stdout=quiet,
            stderr=quiet,
        )

    def _control(self, action: str) -> None:
        options = f"-h '' -k {self._folder} -c log_min_duration_statement=0"
        if self._start("pg_ctl", action, "-l", str(self.logs[0]), "-o", options).wait():
            raise SystemExit(f"pg_ctl {action} failed: see {self.logs[0]}")

    def _start_load(self) -> None:
        self._load = self._start("pgbench", "--no-vacuum", "--client=4", "--rate=30", "--time=9999")

    def _stop_load(self) -> None:
        self._load.terminate()
        self._load.wait()

    @contextmanager
    def dead(self) -> Iterator[None]:
        self._control("stop")
        self._stop_load()
        yield
        self._control("start")
        self._start_load()

    @contextmanager
    def slow(self) -> Iterator[None]:
        # The statement that makes it slow is kept out of the log, or that would give it away.
        unlogged = "psql", "-c", "SET log_min_duration_statement = -1", "-c"
        self._start(*unlogged, _SLOW_TRIGGER).wait()
        yield
        self._start(*unlogged, "DROP TRIGGER slow ON pgbench_accounts").wait()

    @contextmanager
    def stopped(self) -> Iterator[None]:
        self._stop_load()
        yield
        self._start_load()
