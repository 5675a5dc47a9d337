"""How the page's files are served, and --cors-origin. test_page.py uses both in a browser."""

import pytest

from daemon import ROOT, run_q8d
from metrics import scrape
from source_tables import route_table
from test_access import ADMIN, API, FORWARDED, MODEL, bearer, key_flags

BROWSER = {"Accept": "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8"}
SITE, SECOND_SITE = "https://app.example.com", "http://localhost:3000"
ALLOW = "Access-Control-Allow-Origin"


def test_the_files_are_served_as_they_are_without_a_key(start_server, tmp_path):
    client = start_server(*key_flags(tmp_path, api=API)).client
    types = {
        ".css": "text/css",
        ".html": "text/html",
        ".js": "text/javascript",
        ".svg": "image/svg+xml",
    }
    files = [file for file in (ROOT / "server/ui").iterdir() if file.suffix in types]
    assert 0 < sum(file.stat().st_size for file in files) < 60_000
    for file in files:
        reply = client.get("/ui" if file.suffix == ".html" else f"/ui/{file.name}").ok()
        assert reply.body == file.read_bytes()
        assert reply.headers.get_content_type() == types[file.suffix]
        assert reply.headers["X-Content-Type-Options"] == "nosniff"
        policy = dict(
            part.split(" ", 1) for part in reply.headers["Content-Security-Policy"].split("; ")
        )
        assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
        assert set(policy.values()) == {"'none'", "'self'", "'script'"}
    client.get("/ui/meson.build").error(404, "not_found")
    for path in ("/ui/", "/ui/index.html"):
        assert client.get(path).ok(302).headers["Location"] == "../ui"


def test_only_a_browser_is_sent_to_the_page(start_server, tmp_path):
    server = start_server(*key_flags(tmp_path, api=API))
    reply = server.client.get("/", headers=BROWSER).ok(302)
    assert (reply.headers["Location"], reply.headers["Vary"], reply.body) == ("ui", "Accept", b"")
    assert server.client.post("/", {"inputs": "a"}, headers=BROWSER).status == 401
    java = "text/html, image/gif, image/jpeg, *; q=.2, */*; q=.2"
    for accept in ["", "*/*", "application/json", "text/html, application/json", "text/*", java]:
        server.client.get("/", headers={"Accept": accept}).error(401, "unauthorized")
        reply = server.client.get("/", headers={"Accept": accept} | bearer(API)).ok()
        assert (reply.json()["links"]["ui"], reply.headers["Vary"]) == ("/ui", "Accept")


@pytest.mark.parametrize("keys", [{}, {"api": API}, {"api": API, "admin": ADMIN}], ids=str)
def test_may_change_foretells_a_put(start_server, tmp_path, keys):
    client = start_server(*key_flags(tmp_path, **keys)).client
    for key in keys.values() or [None]:
        for headers in (bearer(key), bearer(key) | FORWARDED):
            is_stored = client.put("/v1/models/m", MODEL, headers=headers).status < 300
            assert client.get("/", headers=headers).json()["may_change"] == is_stored


def test_a_file_is_not_counted_for_a_model_of_its_name(start_server):
    client = start_server().client
    client.put("/v1/models/main.js", MODEL).ok(201)
    client.get("/ui/main.js").ok()
    series = 'q8d_requests_total{model="",method="GET",route="/ui/{file}",status="200"}'
    assert scrape(client)[series] == 1


def preflight(client, method, path, origin):
    headers = {"Origin": origin, "Access-Control-Request-Method": method}
    return client.request("OPTIONS", path, headers=headers)


def test_cors_opens_the_computing_routes_to_named_sites_alone(start_server, tmp_path):
    flags = ["--cors-origin", SITE, "--cors-origin", SECOND_SITE]
    client = start_server(*flags, *key_flags(tmp_path, api=API)).client
    for method, pattern in route_table():
        path = pattern.format(name="m", version=1, op="relu", file="main.js")
        computes = method == "POST" and "/repository/" not in path
        for origin in [SITE, SECOND_SITE, SITE + ".example.org", SITE[:-1], "null"]:
            allowed = origin if computes and origin in (SITE, SECOND_SITE) else None
            asked = preflight(client, method, path, origin)
            assert asked.status == (204 if allowed else 401), (method, path, origin)
            assert asked.headers["Access-Control-Allow-Methods"] == (allowed and "POST")
            sent = [
                client.request(method, path, headers={"Origin": origin} | bearer(key))
                for key in (None, API)
            ]
            for reply in [asked, *sent]:
                assert reply.headers[ALLOW] == allowed, (method, path, origin)
                assert "Origin" in reply.headers.get_all("Vary")
                assert "Access-Control-Allow-Credentials" not in reply.headers
            assert sent[0].status == 401 or not computes
    headers = {"Origin": SITE} | bearer(API)
    client.put("/v1/models/m", MODEL, headers=headers).error(403, "forbidden", "another site")


def test_cors_is_off_by_default(client):
    preflight(client, "POST", "/v1/ops/relu", SITE).error(405, "method_not_allowed")
    reply = client.post("/v1/ops/relu", {"input": [1]}, headers={"Origin": SITE}).ok()
    assert ALLOW not in reply.headers and "Vary" not in reply.headers


def test_the_variable_separates_origins_with_commas(start_server):
    origins = [SITE, SECOND_SITE, "http://[::1]:8080", "chrome-extension://abc"]
    client = start_server(env={"Q8D_CORS_ORIGIN": ", ".join(origins)}).client
    for origin in origins:
        assert preflight(client, "POST", "/v1/run", origin).ok(204).headers[ALLOW] == origin


@pytest.mark.parametrize(
    "origin",
    [
        "*",
        "null",
        "example.com",
        "https://",
        "https://*.example.com",
        "https://Example.com",
        SITE + "/",
        SITE + ":443",
        SITE + ":",
        "http://a:80",
        SITE + "\r\nX: y",
    ],
)
def test_an_origin_that_could_never_match_stops_start_up(origin):
    result = run_q8d("serve", "--port", 0, "--cors-origin", origin)
    assert result.returncode == 1
    assert "--cors-origin" in result.stderr and "is not an origin" in result.stderr
