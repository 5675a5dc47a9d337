"""Runs the image as a container engine would, and other programs beside it."""

import json
import os
import re
import signal
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPException
from pathlib import Path

from client import Client
from daemon import ROOT

CACHE = ROOT / ".cache/ship"
PATIENCE = 120  # seconds

# Where packages and test data come from is the machine's business, so these settings go along.
PASSED_ON = re.compile(r"(?i)(https?|no)_proxy|PIP_INDEX_URL|HF_(ENDPOINT|HUB_\w+)")
CERTIFICATES = Path("/etc/ssl/certs/ca-certificates.crt")


def run(*command, **options) -> str:
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, f"{command}:\n{result.stdout[-8000:]}{result.stderr[-8000:]}"
    return result.stdout.strip()


def wait_until(condition, pause=0.05, patience=PATIENCE):
    """Returns the first true result. A server that cannot be reached yet counts as false."""
    deadline = time.monotonic() + patience
    while time.monotonic() < deadline:
        with suppress(ConnectionError, HTTPException):
            if result := condition():
                return result
        time.sleep(pause)
    raise TimeoutError(condition)


def children_of(pid) -> list[int]:
    listing = subprocess.run(["pgrep", "--parent", str(pid)], capture_output=True).stdout
    return [int(child) for child in listing.split()]


def readme_request(host, port=8000) -> str:
    """Runs the README's request to the example model, and returns the likeliest digit."""
    line = next(x for x in (ROOT / "README.md").read_text().splitlines() if "/digits/" in x)
    reply = run("sh", "-c", line.replace("localhost:8000", f"{host}:{port}"), cwd=ROOT)
    return json.loads(reply)["labels"][0][0]


class Program:
    """A process that lasts for a `with` block. Its output is printed then, for a failed test."""

    def __init__(self, log, *command, **options):
        self._log = log
        with log.open("w") as file:
            self.process = subprocess.Popen(
                list(map(str, command)), stdout=file, stderr=file, **options
            )

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()
        print(self.log[-3000:])

    @property
    def log(self) -> str:
        return self._log.read_text()

    def wait_for_log(self, text, count=1, patience=PATIENCE):
        def is_settled():
            return self.process.poll() is not None or self.log.count(text) >= count

        wait_until(is_settled, patience=patience)
        assert self.log.count(text) >= count, self.log


class Image:
    """An image in buildah's storage, with its files at `root`."""

    def __init__(self, name):
        description = json.loads(run("buildah", "inspect", "--type=image", name))
        self._image = name
        self.config = description["Docker"]["config"]
        self.name = run("buildah", "from", "--pull-never", name)
        self.root = Path(run("buildah", "mount", self.name))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        run("buildah", "rm", self.name)

    def convert(self, source, target, *options):
        """Runs the image's `q8d convert` as root, who may write to the target's folder."""
        container = run("buildah", "from", "--pull-never", self._image)
        volumes = [f"--volume={source}:/source:ro", f"--volume={target.parent}:/target"]
        command = ["q8d", "convert", "/source", "-o", f"/target/{target.name}", *options]
        try:
            run("buildah", "run", "--user=0:0", *volumes, container, *command)
        finally:
            run("buildah", "rm", container)


@contextmanager
def bare_system(suite):
    """The start of a command line that runs in a clone of the last commit, in a minimal Debian."""
    with Image(f"localhost/q8d-base:{suite}") as base:
        run("git", "clone", ROOT.as_uri(), base.root / "q8d")
        (base.root / "host.crt").write_bytes(CERTIFICATES.read_bytes())
        names = ["PIP_CERT", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"]
        settings = [f"{name}=/host.crt" for name in names]
        settings += [f"{k}={v}" for k, v in os.environ.items() if PASSED_ON.fullmatch(k)]
        yield ["buildah", "run", "--workingdir=/q8d", base.name, "env", *settings]


class Container:
    """The image as its own user and process 1, on a read-only root. It shares the tests' network.

    `volumes` maps paths inside to folders outside; all but /state are read-only.
    """

    def __init__(self, image, folder, args=None, env=None, volumes=None):
        self._config, self._folder = image.config, folder
        self._args = args or image.config["Cmd"]
        self._env = dict(entry.split("=", 1) for entry in image.config["Env"]) | (env or {})
        self._cleanup = ExitStack()
        self.root = folder / "root"
        self.root.mkdir(parents=True)
        for inside in ["/proc", *(volumes or {})]:
            (image.root / inside[1:]).mkdir(parents=True, exist_ok=True)
        run("mount", "--bind", "-o", "ro", image.root, self.root)
        self._cleanup.callback(run, "umount", "--recursive", "--lazy", self.root)
        for inside, outside in (volumes or {}).items():
            mode = "rw" if inside == "/state" else "ro"
            run("mount", "--bind", "-o", mode, outside, self.root / inside[1:])

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._cleanup.close()

    def _inside(self, command):
        user, group = self._config["User"].split(":")
        isolated = ["unshare", "--pid", "--fork", "--mount-proc", f"--root={self.root}"]
        return [*isolated, f"--setuid={user}", f"--setgid={group}", *command]

    def launch(self):
        command = self._inside(self._config["Entrypoint"] + self._args)
        self.program = Program(self._folder / "log", *command, env=self._env)
        self._cleanup.enter_context(self.program)
        self._cleanup.callback(self.send, signal.SIGKILL)

    def start(self):
        self.launch()
        self.program.wait_for_log("listening on")
        return self

    def send(self, number):
        """Signals q8d, which is the child of unshare, if it is running."""
        if self.program.process.poll() is None:
            for child in children_of(self.program.process.pid):
                os.kill(child, number)

    def stop(self):
        self.send(signal.SIGTERM)
        assert self.program.process.wait(PATIENCE) == 0, self.program.log

    def is_healthy(self) -> bool:
        kind, *command = self._config["Healthcheck"]["Test"]
        assert kind == "CMD", "any other kind needs a shell"
        return subprocess.run(self._inside(command), env=self._env).returncode == 0


def is_ready(host, port=8000) -> bool:
    client = Client(host, port)
    try:
        return client.get("/v2/health/ready").status == 200
    finally:
        client.close()
