"""The state directory and rescans. tests/stress has the crashes and the damaged files."""

import json
import os
import shutil
import signal

import numpy as np
import pytest

from client import npy_body
from daemon import Server, run_q8d, wait_until
from metrics import scrape


def model(number):
    return npy_body(np.int8([[number]]))


def served(client):
    """The number and the version of each model."""
    models = client.get("/v1/models").json()["models"]
    infer = "/v1/models/{name}/infer"
    return {
        m["name"]: (client.post(infer.format(**m), np.int8([[1]])).output().item(), m["version"])
        for m in models
    }


def test_uploads_outlast_the_process(start_server, tmp_path):
    folder = tmp_path / "made/on/demand"
    with Server("--state-dir", folder) as server:
        for name, number in [("a", 1), ("a", 2), ("b.npy", 3), ("c", 4)]:
            server.client.put(f"/v1/models/{name}", model(number))
        server.client.delete("/v1/models/c").ok(204)
        exported = server.client.get("/v1/models/a", format="safetensors").body
    assert sorted(os.listdir(folder)) == ["a.safetensors", "b.npy.safetensors"]
    assert (folder / "a.safetensors").read_bytes() == exported
    assert served(start_server("--state-dir", folder).client) == {"a": (2, 1), "b.npy": (3, 1)}


def test_warnings_are_logged_when_a_model_is_stored_and_loaded(tmp_path):
    calibrated = {"fc.weight": np.int8([[1, 2]]), "fc.weight_scale": 0.5, "fc.input_scale": 0.1}
    with Server("--state-dir", tmp_path) as first:
        reply = first.client.put("/v1/models/m", calibrated, layers="fc", drop_unused=True)
        warnings = reply.ok(201).json()["warnings"]
    with Server("--state-dir", tmp_path) as second:
        pass
    assert warnings
    for server in (first, second):
        logged = [line for line in server.stderr.splitlines() if line.startswith("warning: model")]
        assert logged == [f"warning: model 'm': {warning}" for warning in warnings]


def test_what_was_accepted_fits_again_after_a_restart(start_server, tmp_path):
    flags = ("--state-dir", tmp_path, "--max-model-memory", "16M")
    # The large one comes first here and last at start-up, where its file needs room as well.
    mebibytes = {"z": 4} | dict.fromkeys("abcdefghi", 1)
    with Server(*flags) as server:
        for name, size in mebibytes.items():
            server.client.put(f"/v1/models/{name}", np.ones((size << 10, 1024), np.int8)).ok(201)
    models = start_server(*flags).client.get("/v1/models").json()["models"]
    assert [model["name"] for model in models] == sorted(mebibytes)


def test_a_refused_upload_leaves_no_trace(start_server, tmp_path):
    client = start_server("--state-dir", tmp_path / "state").client
    client.put("/v1/models/m", model(1)).ok(201)
    client.put("/v1/models/m", model(2)[:-1]).error(400, "malformed")
    client.put("/v1/models/m", model(2), headers={"If-Match": '"0"'}).error(
        412, "precondition_failed"
    )
    for name in ["..%2Fescaped", "a%2Fb", ".q8d-new", "..", "x" * 129]:
        client.put(f"/v1/models/{name}", model(2)).error(400, "invalid_argument")
        client.delete(f"/v1/models/{name}").error(404, "not_found")
    assert served(client) == {"m": (1, 1)}
    assert [path.name for path in tmp_path.rglob("*")] == ["state", "m.safetensors"]


def test_of_rivals_with_one_etag_only_one_wins(start_server, tmp_path):
    server = start_server("--state-dir", tmp_path)
    etag = server.client.put("/v1/models/m", model(0)).headers["ETag"]
    rivals = [server.connect({"If-Match": etag}) for _ in range(8)]
    for number, rival in enumerate(rivals, 1):
        rival.send("PUT", "/v1/models/m", model(number))
    statuses = [rival.receive().status for rival in rivals]
    assert sorted(statuses) == [200] + [412] * 7
    server.stop()
    winner = statuses.index(200) + 1
    assert served(start_server("--state-dir", tmp_path).client) == {"m": (winner, 1)}


def test_changes_that_time_out_behind_a_hung_disk_are_dropped(start_server, tmp_path):
    keys = tmp_path / "keys"
    keys.write_text("secret")
    state = ("--state-dir", tmp_path / "state")
    with start_server(*state) as patient:
        for name in "ab":
            patient.client.put(f"/v1/models/{name}", model(1)).ok(201)
    server = start_server(*state, "--admin-key-file", keys, "--request-timeout", "1s")
    admin = {"Authorization": "Bearer secret"}

    def wait_for_requests(count):
        wait_until(lambda: scrape(server.client)["q8d_requests_in_flight"] == count + 1)

    keys.unlink()
    os.mkfifo(keys)
    server.process.send_signal(signal.SIGHUP)
    with keys.open("w") as pipe:  # the disk's worker waits for it
        server.connect(admin).send("DELETE", "/v1/models/a", None)
        wait_for_requests(1)
        with pytest.raises(ConnectionError):
            server.connect(admin).delete("/v1/models/b")
        wait_for_requests(1)
        pipe.write("secret")
    server.wait_for_log("rescan finished")
    assert list(served(server.client)) == ["b"]


def test_one_process_locks_the_directory(start_server, tmp_path):
    first = start_server("--state-dir", tmp_path)
    (tmp_path / ".q8d-new").write_text("the first one's, half written")
    result = run_q8d("serve", "--port", 0, "--state-dir", tmp_path)
    assert result.returncode == 1
    assert f"'{tmp_path}' is locked" in result.stderr
    assert os.listdir(tmp_path) == [".q8d-new"]
    first.kill()
    (tmp_path / "notes.txt").write_text("not q8d's")
    start_server("--state-dir", tmp_path)
    assert os.listdir(tmp_path) == ["notes.txt"]


def copy_back(state):
    shutil.copytree(state.rename(state.with_name("aside")), state)


def swap_link(state):
    copy = shutil.copytree(state, state.with_name("copy"))
    state.unlink()
    state.symlink_to(copy)


def swap_parent(state):
    shutil.copytree(state.parent.rename(state.parent.with_name("aside")), state.parent)


@pytest.fixture
def stored(start_server, tmp_path):
    """A server, and the link to its state directory, which holds the models a and b."""
    state = tmp_path / "parent/state"
    state.with_name("real").mkdir(parents=True)
    state.symlink_to("real")
    server = start_server("--state-dir", state)
    for name in "ab":
        server.client.put(f"/v1/models/{name}", model(1)).ok(201)
    return server, state


@pytest.mark.parametrize("replace", [copy_back, swap_link, swap_parent])
@pytest.mark.parametrize("first", ["PUT", "DELETE"])
def test_changes_follow_a_directory_that_was_replaced(start_server, stored, replace, first):
    server, state = stored
    replace(state)
    if first == "DELETE":
        server.client.delete("/v1/models/b").ok(204)
    server.client.put("/v1/models/new", model(2)).ok(201)
    if first == "PUT":
        server.client.delete("/v1/models/b").ok(204)
    assert server.stderr.count("warning: the state directory") == 1
    assert "is locked" in run_q8d("serve", "--port", 0, "--state-dir", state).stderr
    server.stop()
    assert served(start_server("--state-dir", state).client) == {"a": (1, 1), "new": (2, 1)}


def test_nothing_is_acknowledged_while_the_directory_is_away(start_server, stored):
    server, state = stored
    aside = state.resolve().rename(state.with_name("aside"))
    for reply in [
        server.client.put("/v1/models/a", model(2)),
        server.client.delete("/v1/models/a"),
        server.client.post("/v2/repository/models/a/unload"),
    ]:
        reply.error(500, "io_error", "moved, removed or replaced", str(state))
    assert served(server.client) == {"a": (1, 1), "b": (1, 1)}
    aside.rename(state.with_name("real"))
    server.client.put("/v1/models/b", model(3)).ok()
    server.stop()
    assert served(start_server("--state-dir", state).client) == {"a": (1, 1), "b": (3, 1)}


def test_a_directory_that_was_emptied_and_made_again(start_server, stored):
    server, state = stored
    shutil.rmtree(state.resolve())
    state.resolve().mkdir()
    server.client.post("/v2/repository/models/a/unload").error(409, "conflict", "no longer")
    server.client.put("/v1/models/a", model(2)).ok()
    server.client.post("/v2/repository/models/a/unload").ok()
    server.stop()
    assert served(start_server("--state-dir", state).client) == {"a": (2, 1)}


def test_a_replaced_directory_that_another_server_took_is_left_alone(start_server, stored):
    server, state = stored
    copy_back(state)
    start_server("--state-dir", state)
    server.client.put("/v1/models/new", model(2)).error(409, "conflict", "is locked")
    server.client.delete("/v1/models/a").error(409, "conflict", "is locked")
    assert sorted(os.listdir(state)) == ["a.safetensors", "b.safetensors"]


def test_a_state_directory_that_cannot_be_one(tmp_path):
    (tmp_path / "file").touch()
    for flags in [(tmp_path / "file",), (tmp_path, "--models", f"{tmp_path}/.")]:
        result = run_q8d("serve", "--port", 0, "--state-dir", *flags)
        assert result.returncode == 1
        assert "--state-dir" in result.stderr


@pytest.fixture
def scanned(start_server, tmp_path):
    """A server, and its --models directory, which holds a.npy and b.json."""
    folder = tmp_path / "models"
    folder.mkdir()
    (folder / "a.npy").write_bytes(model(1))
    (folder / "b.json").write_text(json.dumps({"weight": {"dtype": "int8", "data": [[2]]}}))
    return start_server("--models", folder, "--state-dir", tmp_path / "state"), folder


def test_a_rescan_follows_the_files(scanned):
    server, folder = scanned
    server.client.put("/v1/models/upload", model(9)).ok(201)
    (folder / "a.npy").write_bytes(model(3))
    (folder / "b.json").unlink()
    (folder / "c.npy").write_bytes(model(4))
    assert served(server.client) == {"a": (1, 1), "b": (2, 1), "upload": (9, 1)}
    server.rescan()
    assert served(server.client) == {"a": (3, 2), "c": (4, 1), "upload": (9, 1)}
    (folder / "a.npy").write_bytes(model(3))
    server.rescan()
    assert served(server.client)["a"] == (3, 2)
    assert sorted(os.listdir(folder)) == ["a.npy", "c.npy"]


@pytest.mark.parametrize(
    ("name", "content"), [("a.npy", model(5)[:-1]), ("b.json", b'{"weight": [['), ("b.json", b"")]
)
def test_a_bad_file_keeps_its_old_version_serving(scanned, name, content):
    server, folder = scanned
    (folder / name).write_bytes(content)
    (folder / "c.npy").write_bytes(model(4))
    server.rescan()
    assert served(server.client) == {"a": (1, 1), "b": (2, 1), "c": (4, 1)}
    server.wait_for_log(f"error: .*{name}.*the old version keeps serving")


def test_a_model_goes_with_its_file_though_a_config_has_its_name(scanned):
    server, folder = scanned
    (folder / "a.json").write_text('{"hidden_size": 1}')
    server.rescan()
    assert "error" not in server.stderr
    (folder / "a.npy").unlink()
    server.rescan()
    assert served(server.client) == {"b": (2, 1)}


def test_a_directory_that_is_gone_removes_nothing(scanned):
    server, folder = scanned
    shutil.rmtree(folder)
    server.rescan()
    assert served(server.client) == {"a": (1, 1), "b": (2, 1)}
    assert "the models are unchanged" in server.stderr


def test_a_new_file_takes_no_name_that_is_in_use(scanned):
    server, folder = scanned
    server.client.put("/v1/models/upload", model(9)).ok(201)
    for name in ("upload.npy", "b.npy"):
        (folder / name).write_bytes(model(5))
    server.rescan()
    assert served(server.client) == {"a": (1, 1), "b": (2, 1), "upload": (9, 1)}
    assert server.stderr.count("error: ") == 2


def test_a_link_that_is_pointed_elsewhere_is_followed(start_server, tmp_path):
    """Kubernetes updates a mounted volume in this way."""
    for number in (1, 2):
        (tmp_path / f"..{number}").mkdir()
        (tmp_path / f"..{number}/m.npy").write_bytes(model(number))
    (tmp_path / "..data").symlink_to("..1")
    (tmp_path / "m.npy").symlink_to("..data/m.npy")
    server = start_server("--models", tmp_path)
    (tmp_path / "..data").unlink()
    (tmp_path / "..data").symlink_to("..2")
    server.rescan()
    assert served(server.client) == {"m": (2, 2)}
