"""Every format, route, type, model, precision, option and size, alone and merged, against NumPy."""

import os
from contextlib import ExitStack
from itertools import chain
from pathlib import Path

import pytest

from daemon import BINARY, Server, usable_isas
from differential.checks import check_replies, has_merged, read_back
from differential.scenarios import Generator
from rig import IS_FULL, IS_SANITIZED, report, size

# Set Q8D_SEED to look further. A failure names its seed.
SEED = int(os.environ.get("Q8D_SEED", 0))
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
            generator.sweep(size(4 << 20, 64 << 20), every_measure=IS_FULL),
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


@pytest.mark.skipif(IS_SANITIZED, reason="valgrind cannot run a sanitized program")
def test_valgrind_sees_no_use_of_uninitialised_or_released_memory():
    valgrind = ["valgrind", "--quiet", "--error-exitcode=9", "--fair-sched=yes"]
    valgrind += [f"--suppressions={Path(__file__).with_name('valgrind.supp')}", BINARY]
    with Server("--threads", 2, program=valgrind) as server:
        for scenario in Generator(SEED + 1).sweep(size(32, 1 << 18), every_measure=False):
            check_replies([server], scenario)
        assert has_merged(server.client)
        read_back(server.client)
