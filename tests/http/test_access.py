"""Who may do what: keys, local requests, TLS, and what is logged."""

import contextlib
import http.client
import itertools
import json
import re
import ssl

import pytest

from daemon import Server, run_q8d, tls_settings
from source_tables import route_table

API, ADMIN, WRONG = "api-0123456789abcdef", "admin-0123456789abcdef", "wrong-0123456789abcdef"
MODEL = {"weight": [[1]]}
FORWARDED = {"X-Forwarded-For": "203.0.113.7"}


def bearer(key):
    return {"Authorization": f"Bearer {key}"} if key else {}


def key_flags(folder, **keys):
    """key_flags(folder, api=TEXT, admin=TEXT) writes the files, and gives the flags."""
    flags = []
    for kind, text in keys.items():
        (folder / kind).write_text(text)
        flags += [f"--{kind}-key-file", folder / kind]
    return flags


def routes():
    """Each method and path of the server's own table."""
    for method, pattern in route_table():
        yield method, pattern.format(name="m", version=1, op="relu", file="main.js")


def documented_refusal(method, path, key, is_local, keys, has_open_writes):
    """401, 403 or None, by the table in docs/deployment.md."""
    if path.startswith(("/v2/health/", "/health", "/ui")):
        return None
    is_change = method in ("PUT", "DELETE") or path.endswith(("/load", "/unload"))
    if is_change and "admin" in keys:
        return None if key == ADMIN else 403 if key in keys.values() else 401
    if "api" in keys and key not in keys.values():
        return 401
    return 403 if is_change and not (is_local or has_open_writes) else None


@pytest.mark.parametrize("host", ["127.0.0.1", "0.0.0.0"])
@pytest.mark.parametrize("has_open_writes", [False, True], ids=["closed", "open"])
@pytest.mark.parametrize(
    "keys",
    [{}, {"api": API}, {"admin": ADMIN}, {"api": API, "admin": ADMIN}],
    ids=["none", "api", "admin", "both"],
)
def test_every_route_with_every_key(start_server, tmp_path, keys, has_open_writes, host):
    flags = [*key_flags(tmp_path, **keys), f"--open-writes={has_open_writes}".lower()]
    server = start_server("--host", host, "--shutdown-delay", 0, "--access-log", *flags)
    for (method, path), key, forwarding in itertools.product(
        routes(), [None, WRONG, API, ADMIN], [{}, FORWARDED]
    ):
        is_local = host == "127.0.0.1" and not forwarding
        refusal = documented_refusal(method, path, key, is_local, keys, has_open_writes)
        for sent_method in [method, "HEAD"] if method == "GET" else [method]:
            reply = server.client.request(sent_method, path, headers=bearer(key) | forwarding)
            case = (sent_method, path, key, forwarding, reply)
            assert (reply.status if reply.status in (401, 403) else None) == refusal, case
            assert (reply.headers["WWW-Authenticate"] == "Bearer") == (refusal == 401), case
            assert b"there is no route" not in reply.body, case
            assert b"0123456789abcdef" not in reply.body, case
    server.stop()
    assert "status=" in server.stderr
    assert "0123456789abcdef" not in server.stderr


def test_a_refused_change_changes_nothing_and_tells_nothing(start_server, tmp_path):
    server = start_server(*key_flags(tmp_path, api=API, admin=ADMIN))
    stranger, user, admin = (server.connect(bearer(key)) for key in (None, API, ADMIN))
    etag = admin.put("/v1/models/m", MODEL).ok(201).headers["ETag"]
    user.put("/v1/models/m", {"weight": [[2]]}).error(403, "forbidden", "--admin-key-file")
    user.delete("/v1/models/m").error(403, "forbidden")
    assert user.get("/v1/models/m").headers["ETag"] == etag
    paths = ["/v1/models/m", "/v1/models/absent", "/nowhere", "/v1/run", "/v1/models/%ff"]
    assert len({stranger.get(path).error(401, "unauthorized") for path in paths}) == 1
    for path in ["/v2/health/../../v1/models", "/v2/health/live/../../models/m", "//v1/models"]:
        stranger.get(path).error(401, "unauthorized")
    stranger.get("http://localhost/v1/models").error(401, "unauthorized")


def test_only_the_whole_key_opens(start_server, tmp_path):
    text = f"\ufeff# for the shop\r\n  {API} \r\n\r\nsecond\n"
    client = start_server(*key_flags(tmp_path, api=text)).client
    for header in [f"Bearer {API}", f"bearer  {API}", "Bearer second"]:
        client.get("/", headers={"Authorization": header}).ok()
    near_misses = ["", API[:-1], API + "0", API * 2, API.upper(), "# for the shop"]
    for header in [API, f"Basic {API}", *(f"Bearer {key}" for key in near_misses)]:
        client.get("/", headers={"Authorization": header}).error(401, "unauthorized")


@pytest.mark.parametrize(
    ("headers", "is_local"),
    [
        ({"Host": "localhost:8000"}, True),
        ({"Host": "127.1.2.3"}, True),
        ({"Host": "[::1]:8000"}, True),
        ({"Origin": "http://localhost:3000"}, True),
        ({"Host": "example.com"}, False),
        ({"Host": "localhost.example.com"}, False),
        ({"Host": "127.0.0.1.example.com:8000"}, False),
        ({"Host": ""}, False),
        ({"Origin": "https://example.com"}, False),
        ({"Origin": "http://localhost.example.com"}, False),
        ({"Origin": "null"}, False),
        ({"Forwarded": "for=127.0.0.1"}, False),
        ({"x-forwarded-proto": "https"}, False),
        ({"X-Real-IP": "127.0.0.1"}, False),
        ({"Via": "1.1 proxy"}, False),
    ],
    ids=str,
)
def test_which_requests_are_local(client, model_name, headers, is_local):
    reply = client.put(f"/v1/models/{model_name}", MODEL, headers=headers)
    if is_local:
        reply.ok(201)
    else:
        reply.error(403, "forbidden", "--admin-key-file", "--open-writes")


@pytest.mark.parametrize(
    ("authority", "headers", "is_local"),
    [
        ("localhost:8000", {"Host": "localhost:8000"}, True),
        ("[::1]", {"Host": "example.com"}, True),
        ("example.com", {"Host": "localhost"}, False),
        ("localhost.example.com", {"Host": "localhost"}, False),
        ("localhost", {"Origin": "https://example.com"}, False),
        ("localhost", FORWARDED, False),
    ],
    ids=str,
)
def test_a_url_as_the_target_replaces_host(client, model_name, authority, headers, is_local):
    path = f"/v1/models/{model_name}"
    reply = client.put(f"http://{authority}{path}", MODEL, headers=headers)
    assert reply.status == (201 if is_local else 403), reply
    # The next request on the connection is judged by itself.
    client.put(path, MODEL, headers={"Host": "example.com"}).error(403, "forbidden", "Host")
    client.put(path, MODEL).ok(200 if is_local else 201)


@pytest.mark.parametrize("kind", ["api", "admin"])
@pytest.mark.parametrize("text", ["", " \n\n", "# none yet\n", "k\0e\0y\0", None])
def test_a_file_without_a_key_stops_start_up(tmp_path, kind, text):
    if text is not None:
        (tmp_path / kind).write_text(text)
    result = run_q8d("serve", "--port", 0, f"--{kind}-key-file", tmp_path / kind)
    assert result.returncode == 1
    assert f"--{kind}-key-file" in result.stderr
    assert str(tmp_path / kind) in result.stderr


def test_sighup_rereads_the_keys(start_server, tmp_path):
    server = start_server(*key_flags(tmp_path, api="api-old", admin="admin-old"))

    def statuses():
        keys = ["api-old", "api-new", "admin-old", "admin-new"]
        return [server.client.delete("/v1/models/m", headers=bearer(key)).status for key in keys]

    key_flags(tmp_path, api="api-old\napi-new", admin="admin-new")
    assert statuses() == [403, 401, 404, 401]
    server.rescan()
    assert statuses() == [403, 403, 401, 404]
    key_flags(tmp_path, api="api-new", admin="")
    server.rescan()
    assert statuses() == [403, 403, 401, 404]
    assert "the old keys stay in force" in server.stderr
    assert not re.search("-old|-new", server.stderr)


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    """Two pairs of files: a.crt with a.key, and b.crt with b.key."""
    folder = tmp_path_factory.mktemp("tls")
    for name in "ab":
        tls_settings(folder, name)
    return folder


def tls_flags(folder, certificate="a.crt", key="a.key"):
    return ["--tls-cert", folder / certificate, "--tls-key", folder / key]


def connect_with_tls(server, folder, version=ssl.TLSVersion.TLSv1_3):
    context = ssl.create_default_context(cafile=folder / "a.crt")
    context.set_ciphers("ALL:@SECLEVEL=0")
    context.minimum_version = context.maximum_version = version
    client = server.connect()
    client.connection = http.client.HTTPSConnection(
        server.host, server.port, timeout=30, context=context
    )
    return client


@pytest.mark.filterwarnings("ignore:ssl.TLSVersion.TLSv1_1")
def test_tls(start_server, certificates, rng):
    server = start_server(*tls_flags(certificates), "--max-body", "8M")
    assert server.url.startswith("https://")
    with pytest.raises((OSError, http.client.HTTPException)):
        server.client.get("/")
    with pytest.raises(OSError):
        connect_with_tls(server, certificates, ssl.TLSVersion.TLSv1_1).get("/")
    x = rng.random((3, 500_000), "float32")
    for version in (ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3):
        client = connect_with_tls(server, certificates, version)
        assert (client.post("/v1/ops/relu", x).output() == x).all()
        client.post("/v1/ops/relu", x.repeat(2)).error(413, "too_large")


@pytest.mark.parametrize("flags", [("50ms", "10m"), ("10m", "50ms")], ids=["header", "idle"])
def test_a_stalled_handshake_is_closed(start_server, certificates, flags):
    timeouts = ["--header-timeout", flags[0], "--idle-timeout", flags[1]]
    server = start_server(*tls_flags(certificates), *timeouts)
    with contextlib.suppress(ConnectionResetError):
        server.dial(b"\x16\x03\x01").makefile("rb").read()
    server.stop()


@pytest.mark.parametrize("files", [("a.crt", "b.key"), ("a.key", "a.crt"), ("a.crt", "absent")])
def test_bad_tls_files_stop_start_up(certificates, files):
    result = run_q8d("serve", "--port", 0, *tls_flags(certificates, *files))
    assert result.returncode == 1
    assert "--tls-key" in result.stderr
    assert "listening" not in result.stderr


@pytest.mark.parametrize(
    ("flags", "keys", "has_tls", "warnings"),
    [
        ([], {}, False, []),
        ([], {"api": "short"}, False, []),
        (["--host", "0.0.0.0"], {"api": API, "admin": ADMIN}, True, []),
        (["--host", "0.0.0.0"], {}, False, ["--api-key-file"]),
        (["--host", "0.0.0.0"], {"admin": ADMIN}, False, ["--api-key-file", "clear text"]),
        (["--host", "0.0.0.0"], {"api": "short"}, True, ["guessed"]),
        ([], {"api": API, "admin": API}, False, ["is in --admin-key-file too"]),
        (["--open-writes"], {}, False, ["every client"]),
        (["--open-writes"], {"admin": ADMIN}, False, ["no effect"]),
        (["--max-model-memory", "1000T"], {}, False, ["memory allowed"]),
    ],
)
def test_unsafe_settings_are_named_once(tmp_path, certificates, flags, keys, has_tls, warnings):
    tls = tls_flags(certificates) if has_tls else []
    usual = ["--max-connections", 100, "--shutdown-delay", 0]
    with Server(*usual, *flags, *key_flags(tmp_path, **keys), *tls) as server:
        server.rescan()
    logged = re.findall(r"(?m)^warning: (.*)", server.stderr)
    assert len(logged) == len(warnings), logged
    assert all(word in line for word, line in zip(warnings, logged)), logged


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_text_from_outside_forges_no_log_line(start_server, tmp_path, log_format):
    forged = '"\nerror: forged\r\x1b[2J\\'
    server = start_server("--models", tmp_path, "--access-log", "--log-format", log_format)
    (tmp_path / f"{forged}.json").write_text(json.dumps(MODEL))
    (tmp_path / "step.json").write_text(json.dumps({"steps": [{"op": forged}]}))
    server.rescan()
    headers = b"Host: localhost\r\nX-Request-Id: forged\x1b\r\n\r\n"
    raw = server.dial(b'GET /forged"\x1b\xff\\ HTTP/1.1\r\n' + headers)
    assert b"\x1b" not in raw.recv(4096)
    server.stop()
    lines = server.stderr.removesuffix("\n").split("\n")
    assert sum("forged" in line for line in lines) == 3
    assert not any(line.startswith("error: forged") for line in lines)
    assert all(line.isprintable() for line in lines)
    if log_format == "json":
        assert sum(forged in json.loads(line)["message"] for line in lines) == 2
