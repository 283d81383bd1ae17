from collections import deque
from types import SimpleNamespace

import numpy as np
from numpy.testing import assert_array_equal

from foreword.engine.core.mixer import Mixer
from foreword.engine.core.mixer_queue import MixerQueue
from foreword.protocol.messages import Read, Scores
from foreword.protocol.spec import Outputs

READ = Read(np.int64([0]), np.int32([5]), np.int32([1] * 5), True)


def scores(probability):
    return Scores(np.full((5, 1), probability), np.zeros((5, 0), np.float32))


def queue_of_three_reads():
    hosts = {name: SimpleNamespace(replies=deque(), absent=False) for name in ("quick", "slow")}
    mixer = Mixer(dict.fromkeys(hosts, Outputs(["main"])), np.random.default_rng(0))
    queue, heard = MixerQueue(mixer, hosts), []
    for _ in range(3):
        queue.add(READ, heard.append)
    hosts["quick"].replies += [scores(0.1)] * 3
    return mixer, queue, hosts["slow"], heard


def test_a_result_waits_for_every_host():
    _, queue, slow, heard = queue_of_three_reads()
    assert not queue.pump()
    slow.replies.append(scores(0.5))
    assert queue.pump()
    assert (len(heard), len(queue), heard[0].mixture[0]) == (1, 2, 0.3)


def test_an_absent_host_is_covered_for_once_and_leaves_no_trace():
    mixer, queue, slow, heard = queue_of_three_reads()
    slow.absent = True
    assert queue.pump()
    assert [each.weights[0].tolist() for each in heard] == [[1, 0]] * 3
    slow.replies += [scores(0.5)] * 3
    assert not queue.pump()
    assert (len(heard), len(queue)) == (3, 0)

    calm, queue, slow, _ = queue_of_three_reads()
    slow.replies += [scores(0.5)] * 3
    queue.pump()
    assert calm.save()["output"].any()
    assert_array_equal(mixer.save()["output"], calm.save()["output"])
