"""Real editors, set up with the lines in docs/editors.md, complete, learn and block a word.

Each starts with a profile that knows Zorvath, and types a correctable slip after an emoji.
"""

import os
import re
import select
import shutil
import subprocess
import sys
import time

import pytest

from foreword import Predictor
from tests.support import ROOT
from tools.support.server import ENVIRONMENT

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")]

NEOVIM = """
local thread
local function await(condition)
  repeat
    vim.defer_fn(function() assert(coroutine.resume(thread)) end, 50)
    coroutine.yield()
  until condition()
end
local function offered(typed)
  return vim.fn.pumvisible() == 1 and vim.iter(vim.fn.complete_info().items):any(function(item)
    return item.word == 'Zorvath' and item.user_data.nvim.lsp.completion_item.filterText == typed
  end)
end
local blocked
vim.ui.select = function(actions, _, choose) choose(actions[2]) end
vim.lsp.handlers['window/showMessage'] = function(_, shown) blocked = shown.message end
thread = coroutine.create(function()
  await(function() return vim.o.omnifunc:find('lsp') end)
  vim.api.nvim_input('AZov')
  await(function() return offered('Zov') end)
  vim.api.nvim_input('r')
  await(function() return offered('Zovr') end)
  vim.api.nvim_input('<C-n><Esc>gra')
  await(function() return blocked end)
  vim.api.nvim_input(':w<CR>:wq<CR>')
end)
coroutine.resume(thread)
"""

EMACS = """
(find-file "notes.txt")
(run-hooks 'post-command-hook)
(while (not (eglot-managed-p)) (accept-process-output nil 0.1))
(goto-char (line-end-position))
(insert "Zovr")
(call-interactively (key-binding (kbd "C-M-i")))
(switch-to-completions)
(choose-completion)
(switch-to-buffer "notes.txt")
(backward-char 3)
(let ((last-nonmenu-event ?a)
      (completing-read-function (lambda (_ choices &rest _) (car (nth 1 choices)))))
  (call-interactively #'eglot-code-actions))
(save-buffer)
(set-buffer-modified-p t)
(save-buffer)
(eglot-shutdown (eglot-current-server) nil 30)
"""


@pytest.fixture
def environment(tmp_path):
    """An empty home, with `foreword` on the path."""
    (launcher := tmp_path / "foreword").write_text(
        f'#!/bin/sh\nexec "{sys.executable}" -m foreword "$@"\n'
    )
    launcher.chmod(0o700)
    kept = {name: value for name, value in ENVIRONMENT.items() if not name.startswith("XDG_")}
    path = f"{tmp_path}:{os.environ['PATH']}"
    return kept | {"HOME": str(tmp_path), "PATH": path, "TERM": "xterm", "LC_ALL": "C.UTF-8"}


@pytest.fixture
def predictor(tmp_path):
    with Predictor.open(tmp_path / ".local/share/foreword", starter=False) as predictor:
        predictor.add_words(["Zorvath"])
        yield predictor


def prepare(program, language, settings, notes):
    if not shutil.which(program):
        pytest.skip(f"needs {program}")
    page = (ROOT / "docs/editors.md").read_text()
    settings.parent.mkdir(parents=True)
    settings.write_text(re.search(rf"```{language}\n(.*?)```", page, re.S)[1])
    notes.write_text("Quillon 😀 met \n")


def check(predictor, notes):
    assert notes.read_text() == "Quillon 😀 met Zorvath\n"
    assert predictor.blocked() == ["Zorvath"]
    deadline = time.monotonic() + 10
    while "Quillon" not in predictor.words() and time.monotonic() < deadline:
        time.sleep(0.1)
    predictor.export_profile(export := notes.with_name("export.json"))
    assert export.read_text().count("Quillon 😀 met Zorvath") == 1


def test_neovim(predictor, environment, tmp_path):
    prepare("nvim", "lua", tmp_path / ".config/nvim/init.lua", notes := tmp_path / "notes.md")
    (script := tmp_path / "script.lua").write_text(NEOVIM)
    command = ["nvim", "--headless", notes, "-S", script]
    subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, timeout=60, check=True)
    check(predictor, notes)


def test_emacs(predictor, environment, tmp_path):
    prepare(
        "emacs", "elisp", init := tmp_path / ".emacs.d/init.el", notes := tmp_path / "notes.txt"
    )
    (script := tmp_path / "script.el").write_text(EMACS)
    command = ["emacs", "--batch", "-l", init, "-l", script]
    subprocess.run(command, env=environment, cwd=tmp_path, timeout=60, check=True)
    check(predictor, notes)


def test_helix(predictor, environment, tmp_path):
    """Helix has no headless mode, so this types at it through a pseudo-terminal."""
    import pty
    import termios

    settings = tmp_path / ".config/helix/languages.toml"
    prepare("hx", "toml", settings, notes := tmp_path / "notes.md")
    terminal, far_end = pty.openpty()
    termios.tcsetwinsize(far_end, (24, 100))

    def press(keys, awaited, seconds=30):
        os.write(terminal, keys)
        screen, deadline = b"", time.monotonic() + seconds
        while awaited not in screen and time.monotonic() < deadline:
            if select.select([terminal], [], [], 0.1)[0]:
                screen += os.read(terminal, 1 << 16)
        return awaited in screen

    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), far_end)
    helix = subprocess.Popen(["hx", notes], env=environment, start_new_session=True, **pipes)
    try:
        assert press(b"", b"NOR")
        assert press(b"A", b"INS")
        assert any(press(b"\x18", b"Zorvath", 1) for _ in range(30))  # Until the server is up.
        assert press(b"\x1b", b"NOR")
        assert press(b"AZovr", b"Zorvath")
        assert press(b"\t", b"ath")
        assert press(b"\x1b", b"NOR")
        assert press(b"h a", b"Unblock")
        assert press(b"\t\r", b"Blocked")
        assert press(b":w\r", b"written")
        press(b":wq\r", b"\x1b[?1049l")
        assert helix.wait(30) == 0
    finally:
        helix.kill()
        os.close(terminal)
        os.close(far_end)
    check(predictor, notes)
