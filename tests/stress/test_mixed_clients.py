"""Clients that send real layers every type and format at once get the replies they get alone."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

import safetensors.numpy

from differential import models
from differential.checks import check_replies, runs_and_calls, send_alone
from differential.scenarios import ELEMENT_TYPES, Generator, Scenario
from minilm import model_file
from rig import report, size

CLIENTS = 8
LAYERS = ["0.attention.self.query", "0.intermediate.dense", "5.output.dense"]


def real_scenarios():
    checkpoint = safetensors.numpy.load_file(model_file("model.safetensors"))
    generator = Generator(seed=3)
    for number, layer in enumerate(LAYERS):
        tensors = {part: checkpoint[f"encoder.layer.{layer}.{part}"] for part in ("weight", "bias")}
        n, k = tensors["weight"].shape
        model = models.layer(generator.rng, n, k)
        model.tensors = tensors
        scenario = Scenario(layer, f"m{number}", model, [])
        for element_type in ELEMENT_TYPES[number :: size(len(LAYERS), 1)]:
            for rows in size([2], [1, 5, 24]):
                generator.add_group(scenario, element_type, rows, n, k)
        yield scenario


def test_no_reply_differs_from_the_one_alone(start_server):
    server = start_server("--threads", 2)
    calls = []
    for scenario in real_scenarios():
        check_replies([server], scenario)
        calls += [(case, send_alone(server.client, case.message).body) for case in scenario.cases]
    start, seconds = time.monotonic(), size(3, 600)

    def keep_calling(seed):
        client, choices, count = server.connect(), random.Random(seed), 0
        while (elapsed := time.monotonic() - start) < seconds:
            # The clients move through the calls together, so that theirs can often be merged.
            case, alone = calls[(int(elapsed * 20) + choices.randrange(12)) % len(calls)]
            is_same = send_alone(client, case.message).ok().body == alone
            assert is_same, case.title
            count += 1
        return count

    before = runs_and_calls(server.client)
    with ThreadPoolExecutor(CLIENTS) as pool:
        count = sum(pool.map(keep_calling, range(CLIENTS)))
    runs, model_calls = runs_and_calls(server.connect()) - before
    assert runs < model_calls
    isa = server.connect().get("/").json()["isa"]
    report(
        f"{count} equal replies in {seconds} s with {isa}; {model_calls - runs:.0f} shared a run"
    )
