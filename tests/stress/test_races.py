"""Clients that change and run the same models at once. tests/stress/run adds the sanitizers."""

import itertools
import signal
import time
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from daemon import wait_until
from rig import ROW, mark_of, marked_model, repeating, report, size

NOT_RACES = Path(__file__).with_name("not_races.txt")
CLIENTS = 32
NAMES = ["a", "b", "c"]


class Crowd:
    """Notes which mark each ETag was seen with."""

    def __init__(self):
        self.marks = itertools.cycle(range(1, 16_000))
        self.uploaded, self.answered = set(), set()

    def put(self, client, path, rng):
        mark = next(self.marks)
        reply = client.put(path, marked_model(mark, rng.choice([4, 300, 5000])))
        assert reply.status in (200, 201), reply
        self.uploaded.add((reply.headers["ETag"], mark))
        return reply

    def delete(self, client, path, rng):
        return client.delete(path)

    def infer(self, client, path, rng):
        """Few rows are merged with other requests', and many are split among threads."""
        reply = client.post(f"{path}/infer", np.repeat(ROW, rng.choice([1, 1, 3, 100]), 0))
        if reply.status == 200:
            self.answered.add((reply.headers["ETag"], mark_of(reply)))
        return reply

    def borrow_weight(self, client, path, rng):
        reply = client.post("/v1/ops/linear", ROW, weight=f"{path.rpartition('/')[2]}/weight")
        if reply.status == 200:
            mark_of(reply)
        return reply

    def look(self, client, path, rng):
        return client.get(rng.choice(["/v1/models", "/metrics", f"{path}?format=safetensors"]))

    def abandon(self, client, path, rng):
        client.send("POST", f"{path}/infer", np.repeat(ROW, 100, 0))
        client.close()


@pytest.mark.parametrize("storage", ["memory", "disk"])
def test_each_reply_is_from_the_model_that_its_etag_names(start_server, tmp_path, storage):
    flags = ["--state-dir", tmp_path] if storage == "disk" else []
    server = start_server("--threads", 3, *flags, env={"TSAN_OPTIONS": f"suppressions={NOT_RACES}"})
    crowd = Crowd()
    actions = [crowd.put] * 3 + [crowd.infer] * 10
    actions += [crowd.delete, crowd.borrow_weight, crowd.look, crowd.abandon]
    statuses = []

    def act(client, rng):
        reply = rng.choice(actions)(client, f"/v1/models/{rng.choice(NAMES)}", rng)
        statuses.append(reply and reply.status)

    def signal_rescan():
        server.process.send_signal(signal.SIGHUP)
        time.sleep(0.05)

    clients = [partial(act, server.connect(), np.random.default_rng(i)) for i in range(CLIENTS)]
    with repeating(*clients, signal_rescan):
        wait_until(lambda: crowd.answered)
        time.sleep(size(0.7, 20))

    assert set(statuses) <= {None, 200, 201, 204, 404}
    assert crowd.answered <= crowd.uploaded
    report(f"{len(statuses)} requests, {len(crowd.answered)} models answered: {Counter(statuses)}")
