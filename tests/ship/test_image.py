"""The image, used as docs/containers.md describes."""

import json
import os
import re
import shutil
import signal

import numpy as np

from client import Client
from daemon import tls_settings
from engine import Image, readme_request, wait_until
from text_folders import TextFolder

# A published port reaches a container by another address than 127.0.0.1, and so does this.
OUTSIDE = "127.0.0.2"
MODEL = {"weight": [[127, 0], [0, -127]]}


def assert_serves(client, name):
    reply = client.post(f"/v1/models/{name}/infer", {"input": [[127, 1]]})
    assert reply.output().tolist() == [[127 * 127, -127]]


def files_of(image):
    """The size of each file, by its path inside the image."""
    files = (path for path in image.root.rglob("*") if path.is_file())
    return {path.relative_to(image.root): path.lstat().st_size for path in files}


def test_contents(image, capsys):
    files = files_of(image)
    size = sum(files.values())
    with capsys.disabled():
        print(f"\n{len(files)} files, {size / 1e6:.2f} MB")
    assert size <= 13e6
    notices = ("usr/share/doc/", "usr/share/common-licenses/")
    others = [x for x in map(str, files) if ".so" not in x and not x.startswith(notices)]
    assert sorted(others) == ["models/digits.safetensors", "usr/bin/q8d"]
    assert image.config["User"] == "65532:65532"
    assert list(image.config["ExposedPorts"]) == ["8000/tcp"]


def test_every_library_has_the_notice_of_its_package(image):
    """Against the lists of files that dpkg keeps in the stage that built the image."""
    libraries = {path.name for path in files_of(image) if ".so" in path.name}
    assert "libc.so.6" in libraries
    documents = image.root / "usr/share/doc"
    credited = set()
    with Image("localhost/q8d-build") as build:
        for line in (documents / "q8d/packages").read_text().splitlines():
            package = line.split()[0]
            notice = (documents / package / "copyright").read_text()
            assert notice == (build.root / "usr/share/doc" / package / "copyright").read_text()
            for name in re.findall(r"/usr/share/common-licenses/([\w.-]*\w)", notice):
                assert (image.root / "usr/share/common-licenses" / name).is_file(), package
            (listing,) = build.root.glob(f"var/lib/dpkg/info/{package}:*.list")
            credited |= {os.path.basename(path) for path in listing.read_text().splitlines()}
    assert libraries <= credited
    own = (documents / "q8d/NOTICES").read_text()
    assert "Yann Collet" in own and "CC BY 4.0" in own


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


def test_a_text_model_from_its_folder_and_from_a_converted_file(container, image, tmp_path):
    models = tmp_path / "models"
    folder = TextFolder(models / "folder")
    image.convert(folder.path, models / "file.safetensors", "--precision=float32")
    container(env={"Q8D_PRECISION": "float32"}, volumes={"/models": models}).start()
    texts = ["The cat sat on the mat.", "Héllo, 猫"]  # the image has no locale files
    client = Client(OUTSIDE, 8000)
    replies = [
        client.post("/v1/embeddings", {"model": name, "input": texts}).ok().json()["data"]
        for name in ("folder", "file")
    ]
    assert replies[0] == replies[1]
    embeddings = [entry["embedding"] for entry in replies[0]]
    np.testing.assert_allclose(embeddings, folder.expected(texts), atol=1e-4)


def test_the_page_needs_no_files(container):
    container().start()
    page = Client(OUTSIDE, 8000).get("/ui").ok()
    assert page.headers["Content-Type"].startswith("text/html")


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
