"""Every format, route, type, model, precision, option and size, alone and merged, against NumPy."""

import os
from contextlib import ExitStack
from itertools import chain
from pathlib import Path

import numpy as np
import pytest

from daemon import BINARY, Server, usable_isas
from differential.checks import check_replies, has_merged, read_back
from differential.scenarios import Generator
from differential.texts import SIZES, check_text_replies, write_folders
from rig import IS_FULL, IS_SANITIZED, report, size

# Set Q8D_SEED to look further. A failure names its seed.
SEED = int(os.environ.get("Q8D_SEED", 0))
# The largest threshold to cross. scripts/test --quick lowers it.
LARGEST = int(os.environ.get("Q8D_LARGEST", size(4 << 20, 64 << 20)))
SETTINGS = [("--threads", threads) for threads in size([1, 3], [1, 2, 3, 8])]
SETTINGS += [("--threads", 2, "--isa", isa) for isa in usable_isas() if IS_FULL]


def test_replies_depend_on_nothing_but_the_request(tmp_path):
    stored = ("--state-dir", tmp_path)
    names = set()
    with ExitStack() as stack:
        first = stack.enter_context(Server(*SETTINGS[0], *stored))
        servers = [first, *(stack.enter_context(Server(*flags)) for flags in SETTINGS[1:])]
        generator = Generator(SEED)
        for scenario in chain(
            generator.sweep(LARGEST, every_measure=IS_FULL),
            generator.precision_sweep(every_side=IS_FULL),
        ):
            check_replies(servers, scenario)
            names.add(scenario.name)
        files = read_back(first.client)
        assert files.keys() == names
        for server in servers:
            assert has_merged(server.client)
            assert read_back(server.client) == files
    with Server(*stored) as restarted:
        assert read_back(restarted.client) == files
    report(f"{len(names)} scenarios on {len(SETTINGS)} servers")


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("rotated", 0.1)])
def test_texts_depend_on_nothing_but_the_request(tmp_path, precision, tolerance):
    rng = np.random.default_rng(SEED)
    folders = write_folders(tmp_path, rng, size(4, 48))
    models = ("--models", tmp_path, "--precision", precision)
    with ExitStack() as stack:
        servers = [stack.enter_context(Server(*flags, *models)) for flags in SETTINGS]
        for folder in folders:
            check_text_replies(servers, folder, rng, tolerance)
        assert has_merged(servers[0].client)


@pytest.mark.skipif(IS_SANITIZED, reason="valgrind cannot run a sanitized program")
def test_valgrind_sees_no_use_of_uninitialised_or_released_memory(tmp_path):
    valgrind = ["valgrind", "--quiet", "--error-exitcode=9", "--fair-sched=yes"]
    valgrind += [f"--suppressions={Path(__file__).with_name('valgrind.supp')}", BINARY]
    rng = np.random.default_rng(SEED)
    folders = write_folders(tmp_path, rng, 2)
    with Server("--threads", 2, "--models", tmp_path, program=valgrind) as server:
        for folder in folders:
            check_text_replies([server], folder, rng, 0.1, SIZES[:4])
        for scenario in Generator(SEED + 1).sweep(size(32, 1 << 18), every_measure=False):
            check_replies([server], scenario)
        assert has_merged(server.client)
        read_back(server.client)
