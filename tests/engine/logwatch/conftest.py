from pathlib import Path

import pytest

from foreword.engine.cli import main
from tests.support import strict_json


@pytest.fixture
def watch(tmp_path, capfd, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def watch(*flags, status=0, **files):
        for name, content in files.items():
            Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        assert main(["watch", *flags]) == status
        out, watch.notices = capfd.readouterr()
        return [*map(strict_json, out.splitlines())] if "--json" in flags else out

    return watch
