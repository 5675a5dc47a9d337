"""Replicas of the image, with the shipped HAProxy and Prometheus settings and the dashboard."""

import json
import math
import os
import signal
import threading
import time
from collections import Counter

import numpy as np
import pytest

from client import Client, json_body, npy_body
from daemon import ROOT
from engine import is_ready, readme_request, run, wait_until
from text_folders import TextFolder

DOCKER = ROOT / "docker"
BALANCER = "127.0.0.1"
WIDTH = 64
INPUT = np.full((1, WIDTH), 127, np.float32)
SMALL = json_body({"input": INPUT})
LARGE = npy_body(INPUT.repeat(256, axis=0))  # too large for HAProxy to send twice
TEXTS = ["The cat sat on the mat.", "Héllo, 猫"]
TEXT = json_body({"model": "text", "input": TEXTS})


class Cluster:
    """Replicas named q8d-1, q8d-2 and so on in DNS, as compose has them, behind HAProxy."""

    def __init__(self, folder, image, container, spawn):
        self._container, self._spawn = container, spawn
        self._hosts = folder / "hosts"
        self._hosts.touch()
        self._dns = spawn(
            *("dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts"),
            *("--bind-interfaces", "--listen-address=127.0.0.1", f"--addn-hosts={self._hosts}"),
            "--local=/#/",
        )
        self._dns.wait_for_log(f"read {self._hosts}")
        self.models = folder / "models"
        self.models.mkdir()
        (self.models / "digits.safetensors").write_bytes(
            (ROOT / "examples/models/digits.safetensors").read_bytes()
        )
        self.write_model(version=1)
        self.text_folder = TextFolder(folder / "text")
        image.convert(self.text_folder.path, self.models / "text.safetensors")
        self.replicas, self.addresses = {}, {}

    def write_model(self, version):
        """A model whose every output for INPUT is its version."""
        weight = np.full((4, WIDTH), version / (127 * WIDTH))
        (self.models / ".new").write_text(json.dumps({"weight": weight.tolist()}))
        (self.models / ".new").rename(self.models / "m.json")

    def start_replica(self, number, address=None):
        self.addresses[number] = address or f"127.0.1.{number}"
        # Shorter than the default beyond loopback, which leaves HAProxy less time.
        settings = {"Q8D_HOST": self.addresses[number], "Q8D_SHUTDOWN_DELAY": "2s"}
        replica = self._container(env=settings, volumes={"/models": self.models})
        self.replicas[number] = replica.start()
        self._hosts.write_text("".join(f"{at} q8d-{n}\n" for n, at in self.addresses.items()))
        reads = self._dns.log.count(f"read {self._hosts}")
        self._dns.process.send_signal(signal.SIGHUP)
        self._dns.wait_for_log(f"read {self._hosts}", reads + 1)

    def start(self, count):
        for number in range(1, count + 1):
            self.start_replica(number)
        names = {f"REPLICA_{number}": f"q8d-{number}:8000" for number in self.replicas}
        settings = os.environ | names | {"LISTEN": f"{BALANCER}:8000"}
        haproxy = self._spawn("haproxy", "-db", "-f", DOCKER / "haproxy.cfg", env=settings)
        wait_until(lambda: haproxy.process.poll() is not None or is_ready(BALANCER))
        assert haproxy.process.poll() is None, haproxy.log

    def wait_for_traffic(self, number):
        client = Client(self.addresses[number], 8000)
        wait_until(lambda: b'q8d_batch_rows_count{model="m"}' in client.get("/metrics").body)
        client.close()


@pytest.fixture
def cluster(tmp_path, image, container, spawn, cleanup):
    resolver = tmp_path / "resolv.conf"
    resolver.write_text("nameserver 127.0.0.1\n")
    run("mount", "--bind", resolver, "/etc/resolv.conf")  # in the tests' mount namespace only
    cleanup.callback(run, "umount", "/etc/resolv.conf")
    return Cluster(tmp_path, image, container, spawn)


def version_of(client, body):
    (version,) = np.unique(client.post("/v1/models/m/infer", body).output().round(3))
    return float(version)


def embeddings_of(client, body):
    data = client.post("/v1/embeddings", body).ok().json()["data"]
    return tuple(tuple(entry["embedding"]) for entry in data)


class Load:
    """For a `with` block, a keep-alive client for each body sends it over and over, never retrying.

    `outcomes` then counts the model versions that answered, or whatever else `ask` returns, and
    anything that went wrong.
    """

    def __init__(self, bodies, ask=version_of):
        self._ask = ask
        self._done = threading.Event()
        self._seen = [[] for _ in bodies]
        self._threads = [
            threading.Thread(target=self._send, args=each) for each in zip(bodies, self._seen)
        ]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *exception):
        self._done.set()
        for thread in self._threads:
            thread.join()
        self.outcomes = Counter(outcome for seen in self._seen for outcome in seen)

    def _send(self, body, seen):
        client = Client(BALANCER, 8000)
        while not self._done.is_set():
            try:
                seen.append(self._ask(client, body))
            except Exception as failure:
                seen.append(repr(failure))


def test_rolling_restarts_and_a_model_update_fail_no_request(cluster, capsys):
    cluster.start(3)
    with Load([SMALL] * 6 + [LARGE] * 2) as load, Load([TEXT] * 2, embeddings_of) as text_load:
        for restart in range(20):
            number = restart % 3 + 1
            cluster.replicas[number].stop()
            cluster.start_replica(number)
            cluster.wait_for_traffic(number)
            if restart == 9:
                cluster.write_model(version=2)
                for each, replica in cluster.replicas.items():
                    replica.send(signal.SIGHUP)
                    replica.program.wait_for_log("rescan finished")
                    assert version_of(Client(cluster.addresses[each], 8000), SMALL) == 2
    with capsys.disabled():
        print(f"\nanswers by model version: {dict(load.outcomes)}")
        print(f"answers of the text model: {text_load.outcomes.total()}")
    assert set(load.outcomes) == {1, 2}
    (embeddings,) = text_load.outcomes  # the same from every replica, whatever it was merged with
    assert (embeddings * cluster.text_folder.expected(TEXTS)).sum(axis=1).min() > 0.999


def test_a_crash_fails_no_small_request_and_the_replica_is_found_at_a_new_address(cluster):
    cluster.start(2)
    with Load([SMALL] * 8) as load:
        cluster.wait_for_traffic(1)
        cluster.replicas[1].send(signal.SIGKILL)
        time.sleep(2)
        cluster.start_replica(1, address="127.0.2.1")
        cluster.wait_for_traffic(1)
    assert set(load.outcomes) == {1}


def test_requests_through_the_balancer_are_not_local(cluster):
    cluster.start(2)
    assert readme_request(BALANCER) == "one"
    model = {"weight": [[1]]}
    Client(cluster.addresses[1], 8000).put("/v1/models/new", model).ok(201)
    Client(BALANCER, 8000).put("/v1/models/new", model).error(403, "forbidden", "through a proxy")


def test_every_query_of_the_dashboard_returns_data(cluster, spawn, tmp_path):
    cluster.start(2)
    spawn(
        *("prometheus", f"--config.file={DOCKER}/prometheus.yml"),
        *(f"--storage.tsdb.path={tmp_path}/series", "--web.listen-address=127.0.0.1:9090"),
    )
    prometheus = Client("127.0.0.1", 9090)
    wait_until(lambda: prometheus.get("/-/ready").status == 200)

    def values(query):
        reply = prometheus.get("/api/v1/query", query=query.replace("$__rate_interval", "20s"))
        return [float(series["value"][1]) for series in reply.ok().json()["data"]["result"]]

    with Load([SMALL, LARGE]):
        wait_until(lambda: len(values("rate(q8d_batch_rows_sum[20s]) > 0")) == 2, pause=0.5)
    assert values("up") == [1, 1]
    for address in cluster.addresses.values():
        metrics = Client(address, 8000).get("/metrics").ok().body.decode()
        run("promtool", "check", "metrics", input=metrics)
    panels = json.loads((DOCKER / "grafana/dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    assert len(queries) >= len(panels) > 0
    for query in queries:
        found = values(query)
        assert found and all(map(math.isfinite, found)), query
