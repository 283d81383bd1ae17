import subprocess
import sys

from tests.support import ROOT, zipf

CONFIG = """
[fofe]
slots = 40
head = 5
width = 4
hidden = 4
batch = 256
"""


def test_it_counts_a_presets_few_launches_for_any_streams(tmp_path):
    (tmp_path / "text").write_text(" ".join(map(str, zipf(0, 20_000))).replace(" 5 ", "\n"))
    (tmp_path / "config").write_text(CONFIG)
    command = [sys.executable, "-m", "tools.bench_gpu_host", tmp_path / "text"]
    command += ["--preset", "fast", "--config", tmp_path / "config"]
    rows = subprocess.check_output([*command, "--streams", "1", "50"], cwd=ROOT, text=True)
    launches = [float(row.split("|")[4]) for row in rows.splitlines() if "fofe" in row]
    assert [4 <= each <= 5 for each in launches] == [True, True]
