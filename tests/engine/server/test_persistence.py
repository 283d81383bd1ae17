import select

import pytest

from foreword.engine.config.settings import Settings
from foreword.engine.core.checkpoint import learner_from, save_learner
from foreword.engine.server import persistence as module
from foreword.engine.storage.directory import Directory
from foreword.engine.storage.log import Record


@pytest.mark.parametrize("ending", ["the queue shortens", "time passes"])
def test_replies_are_grouped_only_for_a_while_and_behind_a_longer_queue(
    tmp_path, monkeypatch, ending
):
    now, synced, answered = [100.0], [], []
    monkeypatch.setattr(module.time, "monotonic", lambda: now[0])

    def write(number, queued):
        persistence.append(Record("a", "text"))
        persistence.when_durable(lambda: answered.append((number, len(synced))))
        persistence.attend(queued)

    def finish_sync():
        assert select.select([persistence.bell], [], [], 30)[0]
        persistence.attend()

    with Directory(tmp_path / "state") as directory:
        directory.recover()
        save_learner(learner := learner_from(Settings(experts=("kn",)), None), directory)
        directory.start_log(0)
        monkeypatch.setattr(directory, "sync", lambda: synced.append(True))
        persistence = module.Persistence(directory, learner, 0, 1000)
        write(1, queued=9)
        finish_sync()
        write(2, queued=9)
        write(3, queued=9)
        now[0] += ending == "time passes"
        write(4, queued=9 if ending == "time passes" else 3)
        finish_sync()
        persistence.close()
    assert answered == [(1, 1), (2, 2), (3, 2), (4, 2)]
