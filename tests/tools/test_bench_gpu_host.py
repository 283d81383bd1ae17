import subprocess
import sys

from tests.support import ROOT, zipf

CONFIG = """
experts = ["fofe"]
[fofe]
slots = 40
width = 4
hidden = 4
batch = 256
head = {}
"""


def launches(folder, head):
    (folder / "text").write_text(" ".join(map(str, zipf(0, 20_000))).replace(" 5 ", "\n"))
    (folder / "config").write_text(CONFIG.format(head))
    command = [sys.executable, "-m", "tools.bench_gpu_host", folder / "text"]
    command += ["--config", folder / "config"]
    rows = subprocess.check_output([*command, "--streams", "1", "50"], cwd=ROOT, text=True)
    return [float(row.split("|")[4]) for row in rows.splitlines() if "fofe" in row]


def test_it_tells_a_step_that_is_one_graph_from_one_that_is_not(tmp_path):
    assert [each <= 5 for each in launches(tmp_path, head=0)] == [True, True]
    assert [each > 30 for each in launches(tmp_path, head=5)] == [True, True]
