"""The image, used as docs/containers.md describes."""

import json
import os
import shutil
import signal

from client import Client
from daemon import tls_settings
from engine import readme_request, wait_until

# A published port reaches a container by another address than 127.0.0.1, and so does this.
OUTSIDE = "127.0.0.2"
MODEL = {"weight": [[127, 0], [0, -127]]}


def assert_serves(client, name):
    reply = client.post(f"/v1/models/{name}/infer", {"input": [[127, 1]]})
    assert reply.output().tolist() == [[127 * 127, -127]]


def test_contents(image, capsys):
    files = [path for path in image.root.rglob("*") if path.is_file()]
    size = sum(path.stat().st_size for path in files)
    with capsys.disabled():
        print(f"\n{len(files)} files, {size / 1e6:.2f} MB")
    assert size < 12e6
    others = [str(path.relative_to(image.root)) for path in files if ".so" not in path.name]
    assert sorted(others) == ["models/digits.safetensors", "usr/bin/q8d"]
    assert image.config["User"] == "65532:65532"
    assert list(image.config["ExposedPorts"]) == ["8000/tcp"]


def test_with_no_settings_it_answers_and_refuses_uploads(container):
    bare = container().start()
    assert readme_request(OUTSIDE) == "one"
    Client(OUTSIDE, 8000).put("/v1/models/m", MODEL).error(403, "forbidden", "--admin-key-file")
    assert os.statvfs(bare.root).f_flag & os.ST_RDONLY


def test_the_health_check_follows_the_server(container):
    checked = container(env={"Q8D_PORT": "8080"})
    assert not checked.is_healthy()
    assert checked.start().is_healthy()
    checked.send(signal.SIGTERM)
    wait_until(lambda: not checked.is_healthy())
    assert readme_request(OUTSIDE, 8080) == "one"
    assert checked.program.process.wait(30) == 0


def test_the_health_check_with_tls(container, tmp_path):
    keys = tmp_path / "keys"
    keys.mkdir()
    tls_settings(keys)
    shutil.chown(keys / "q8d.key", 65532)
    settings = {"Q8D_TLS_CERT": "/keys/q8d.crt", "Q8D_TLS_KEY": "/keys/q8d.key"}
    secure = container(env=settings, volumes={"/keys": keys}).start()
    assert "listening on https://" in secure.program.log
    assert secure.is_healthy()


def test_a_mounted_model_directory(container, tmp_path):
    models = tmp_path / "models"
    models.mkdir()
    (models / "first.json").write_text(json.dumps(MODEL))
    mounted = container(volumes={"/models": models}).start()
    client = Client(OUTSIDE, 8000)
    assert [model["name"] for model in client.get("/v1/models").json()["models"]] == ["first"]
    assert_serves(client, "first")

    (models / "second.json").write_text(json.dumps(MODEL))
    mounted.send(signal.SIGHUP)
    mounted.program.wait_for_log("rescan finished")
    assert_serves(client, "second")


def test_uploads_with_an_admin_key_outlast_the_container(container, image, tmp_path):
    keys, state = tmp_path / "keys", tmp_path / "state"
    keys.mkdir()
    (keys / "admin").write_text("secret\n")
    state.mkdir()
    shutil.chown(state, (image.root / "state").stat().st_uid)  # as a new named volume is
    options = {
        "env": {"Q8D_ADMIN_KEY_FILE": "/keys/admin", "Q8D_STATE_DIR": "/state"},
        "volumes": {"/keys": keys, "/state": state},
    }
    first = container(**options).start()
    Client(OUTSIDE, 8000).put("/v1/models/m", MODEL).error(401, "unauthorized")
    Client(OUTSIDE, 8000, {"Authorization": "Bearer secret"}).put("/v1/models/m", MODEL).ok(201)
    first.stop()
    assert (state / "m.safetensors").stat().st_uid == 65532

    container(**options).start()
    assert_serves(Client(OUTSIDE, 8000), "m")
