"""Whatever ends the process or fails on the disk, an acknowledged change is there, and whole."""

import errno
import http.client
import itertools
import os
import re
import resource
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from daemon import Server
from faults import FaultyServer
from rig import IS_FULL, marked_model, report, served_mark, size

OUTPUTS = 150  # so that a file takes several writes
GONE = (OSError, http.client.HTTPException)
CHANGES = pytest.mark.parametrize(
    ("old", "new"), [(None, 2), (1, 2), (1, None)], ids=["create", "replace", "delete"]
)


def change(client, name, mark, outputs=OUTPUTS):
    path = f"/v1/models/{name}"
    return client.delete(path) if mark is None else client.put(path, marked_model(mark, outputs))


def assert_only_models(folder, marks):
    expected = {f"{name}.safetensors" for name, mark in marks.items() if mark is not None}
    assert set(os.listdir(folder)) == expected


class Writer:
    """Changes one name until the server has gone, and knows what that name may then hold."""

    def __init__(self, name):
        self.name, self.marks = name, itertools.cycle(range(1, 16_000))
        self.acknowledged = self.attempted = None
        self.count = 0

    def run(self, client):
        try:
            while True:
                mark = next(self.marks)
                self.attempted = None if self.acknowledged and mark % 3 == 0 else mark
                reply = change(client, self.name, self.attempted, 1 + mark * 37 % 4000)
                assert reply.status in (200, 201, 204), reply
                self.acknowledged = self.attempted
                self.count += 1
        except GONE:
            pass

    def check(self, client):
        mark = served_mark(client, self.name)
        assert mark in (self.acknowledged, self.attempted)
        self.acknowledged = self.attempted = mark
        return mark


@pytest.mark.parametrize("series", range(size(1, 10)))
def test_kills_at_random_moments(tmp_path, rng, series):
    writers = [Writer(f"m{i}") for i in range(3)]
    kills, mid_write = size(10, 50), 0
    for kill in range(kills + 1):
        with Server("--state-dir", tmp_path) as server, ThreadPoolExecutor(len(writers)) as pool:
            assert_only_models(tmp_path, {w.name: w.check(server.client) for w in writers})
            if kill == kills:
                break
            runs = [pool.submit(writer.run, server.connect()) for writer in writers]
            try:
                server.wait_for_log("stored model|deleted model")
                time.sleep(rng.uniform(0, 0.02))
            finally:
                server.process.kill()
            for run in runs:
                run.result()
            server.kill()
            mid_write += any(name.startswith(".") for name in os.listdir(tmp_path))
    changes = sum(writer.count for writer in writers)
    report(f"{kills} kills, {mid_write} of them mid-write, among {changes} acknowledged changes")


@CHANGES
def test_a_kill_before_each_disk_call(tmp_path, old, new):
    found = []
    for number in itertools.count(1):
        with FaultyServer("--state-dir", tmp_path) as server:
            mark = served_mark(server.client, "m")
            assert_only_models(tmp_path, {"m": mark})
            if number > 1:
                found.append(mark)
            change(server.client, "m", old)
            try:
                with server.faults.disk.at(number):
                    change(server.client, "m", new)
                break
            except GONE:
                server.kill()
    assert found == [old] * found.count(old) + [new] * found.count(new)
    assert (found[0], found[-1]) == (old, new)
    report(f"{len(found)} kills")


@CHANGES
def test_the_file_is_synced_before_its_rename_and_the_directory_before_the_reply(
    tmp_path, old, new
):
    with FaultyServer("--state-dir", tmp_path) as server:
        change(server.client, "m", old)
        server.faults.disk.calls = 0
        change(server.client, "m", new)
        trace = server.faults.disk_trace[: server.faults.disk.calls]
    assert re.fullmatch(rb"u*ow+sl?rsu*" if new else rb"u*rsu*", trace)


def stored_mark(folder, reader):
    """What a restart would serve."""
    file = folder / "m.safetensors"
    if not file.exists():
        return None
    assert reader.put("/v1/models/stored-copy", file.read_bytes()).status in (200, 201)
    mark = served_mark(reader, "stored-copy")
    reader.delete("/v1/models/stored-copy").ok(204)
    return mark


@CHANGES
@pytest.mark.parametrize("persistent", [False, True], ids=["once", "persistent"])
@pytest.mark.parametrize(
    ("error", "status", "code"),
    [(errno.ENOSPC, 507, "storage_full"), (errno.EIO, 500, "io_error")],
    ids=["full", "broken"],
)
def test_each_disk_call_failing(tmp_path, client, old, new, persistent, error, status, code):
    failures = 0
    with FaultyServer("--state-dir", tmp_path) as server:
        server.faults.disk_errno = error
        for number in itertools.count(1):
            change(server.client, "m", 1)
            change(server.client, "m", old)
            assert_only_models(tmp_path, {"m": old})
            with server.faults.disk.at(number, persistent):
                reply = change(server.client, "m", new)
            served, stored = served_mark(server.client, "m"), stored_mark(tmp_path, client)
            if reply.status < 300:  # at most the tidying up has failed
                assert (served, stored) == (new, new)
            else:
                failures += 1
                message = reply.error(status, code, os.strerror(error))
                could_not_undo = persistent and "may be after a restart" in message
                assert (served, stored) == (old, new if could_not_undo else old)
                if not persistent:
                    assert_only_models(tmp_path, {"m": old})
            if not server.faults.disk.has_struck:
                break
    assert failures >= 2
    report(f"{failures} failed changes")


@pytest.fixture
def small_disk(tmp_path):
    """A folder, and whether it is a file system of 256 KiB. Only a full run tries to mount one."""
    command = ["mount", "-t", "tmpfs", "-o", "size=256k", "q8d", tmp_path]
    is_mounted = IS_FULL and subprocess.run(command, capture_output=True).returncode == 0
    yield tmp_path, is_mounted
    if is_mounted:
        subprocess.run(["umount", tmp_path], check=True)


def test_a_full_disk(small_disk):
    folder, is_mounted = small_disk
    rounds = size(3, 50)
    with Server("--state-dir", folder) as server:
        if not is_mounted:
            resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (256 << 10, 256 << 10))
        for mark in range(1, rounds + 1):
            assert change(server.client, "m", mark).status in (200, 201)
            for name in ("m", "other"):
                change(server.client, name, 99, 4100 + 100 * mark).error(507, "storage_full")
            assert [served_mark(server.client, name) for name in ("m", "other")] == [mark, None]
            assert_only_models(folder, {"m": mark})
    with Server("--state-dir", folder) as server:
        assert served_mark(server.client, "m") == rounds
    report(f"{2 * rounds} uploads to {'a full tmpfs' if is_mounted else 'a file size limit'}")
