"""proto/openapi.json describes the routes that there are, and its examples are true."""

import json
import os
import shutil
import subprocess
import sys

import jsonschema
import pytest

from daemon import ROOT
from metrics import scrape
from source_tables import error_codes, route_table
from text_routes import write_models

FILE = ROOT / "proto/openapi.json"
DOCUMENT = json.loads(FILE.read_text())
OPERATIONS = {
    (method.upper(), path): operation
    for path, item in DOCUMENT["paths"].items()
    for method, operation in item.items()
    if method != "parameters"
}
JSON = "application/json"

CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
]
# Random names would all get a 404, so POSTs are given a model that no request can take away.
SCHEMATHESIS_SETTINGS = """
[[operations]]
include-operation-id = ["infer", "inferRaw", "inferV2", "inferV2OfVersion", "loadModel"]
parameters = { "path.name" = "kept", "path.version" = "1" }

[[operations]]
include-operation-id = "unloadModel"
parameters = { "path.name" = "head" }
"""


def resolved(node):
    if "$ref" not in node:
        return node
    _, _, kind, name = node["$ref"].split("/")
    return DOCUMENT["components"][kind][name]


def validate(value, schema):
    jsonschema.Draft202012Validator(schema | {"components": DOCUMENT["components"]}).validate(value)


def send_example(client, method, pattern):
    operation, path, query, body = OPERATIONS[method, pattern], pattern, {}, None
    parameters = DOCUMENT["paths"][pattern].get("parameters", []) + operation.get("parameters", [])
    for parameter in map(resolved, parameters):
        if parameter["in"] == "path":
            path = path.replace(f"{{{parameter['name']}}}", parameter["example"])
        elif "example" in parameter:
            query[parameter["name"]] = parameter["example"]
    if "requestBody" in operation:
        media_type, content = next(iter(resolved(operation["requestBody"])["content"].items()))
        validate(content["example"], content["schema"])
        body = content["example"] if media_type == JSON else content["example"].encode()
    return client.request(method, path, body, **query)


@pytest.fixture(scope="module")
def text_models(tmp_path_factory):
    """One of each task."""
    folder = tmp_path_factory.mktemp("models")
    flags = write_models(folder)
    shutil.rmtree(folder / "unit")
    return flags


@pytest.fixture
def start(start_server, tmp_path):
    """start(*flags) gives a server with the model that the examples use."""

    def with_flags(*flags):
        server = start_server("--state-dir", tmp_path / "state", *flags)
        send_example(server.client, "PUT", "/v1/models/{name}").ok(201)
        return server

    return with_flags


def test_the_server_serves_the_file(client):
    assert client.get("/openapi.json").ok().body == FILE.read_bytes()
    root = client.get("/").json()
    assert DOCUMENT["info"]["version"] == root["version"]
    assert {"/openapi.json", "/metrics"} < set(root["links"].values())


def test_the_file_and_the_route_table_agree():
    security = {"OPEN": [], "USE": None, "CHANGE": [{}, {"adminKey": []}]}
    expected = {route: security[access] for route, access in route_table().items()}
    assert {route: operation.get("security") for route, operation in OPERATIONS.items()} == expected


def test_the_file_lists_every_error_code():
    listed = DOCUMENT["components"]["schemas"]["Error"]["properties"]["code"]["enum"]
    assert sorted(listed) == error_codes()


@pytest.mark.parametrize(("method", "pattern"), OPERATIONS)
def test_example(start, text_models, method, pattern):
    has_texts = "Text" in OPERATIONS[method, pattern]["tags"] or pattern == "/v1/models"
    client = start(*text_models if has_texts else ()).client
    reply = send_example(client, method, pattern)
    assert reply.status < 300, reply
    assert any(f'method="{method}",route="{pattern}"' in series for series in scrape(client))
    response = resolved(OPERATIONS[method, pattern]["responses"][str(reply.status)])
    for name, header in response.get("headers", {}).items():
        assert name in reply.headers or not resolved(header).get("required")
    media_type = reply.headers.get_content_type()
    content = response["content"][media_type] if reply.body else {}
    if media_type == JSON:
        validate(reply.json(), content["schema"])
        assert reply.json() == content.get("example", reply.json())
    elif "example" in content:
        assert content["example"] in reply.body.decode()


@pytest.mark.parametrize("route", ["", "/config"])
@pytest.mark.parametrize("model", ["embedder", "classifier"])
def test_a_text_model_fits_the_descriptions(start, text_models, model, route):
    client = start(*text_models).client
    for pattern in ("/v1/models/{name}", "/v2/models/{name}" + route):
        response = resolved(OPERATIONS["GET", pattern]["responses"]["200"])
        reply = client.get(pattern.format(name=model)).ok()
        validate(reply.json(), response["content"][JSON]["schema"])


def test_schemathesis_finds_no_fault(start, text_models, tmp_path):
    """Q8D_SCHEMATHESIS_EXAMPLES, for each route, runs every phase, and with a new seed."""
    (tmp_path / "kept.json").write_text('{"weight": [[1, 2, 3], [4, 5, 6]], "labels": ["a", "b"]}')
    (tmp_path / "schemathesis.toml").write_text(SCHEMATHESIS_SETTINGS)
    server = start("--models", tmp_path / "kept.json", *text_models)
    command = [sys.executable, "-m", "schemathesis.cli", "run", FILE, f"--url={server.url}"]
    # too_slow is about the time that making requests takes, which depends on the machine's load.
    command += [f"--checks={','.join(CHECKS)}", "--suppress-health-check=too_slow"]
    if examples := os.environ.get("Q8D_SCHEMATHESIS_EXAMPLES"):
        command.append(f"--max-examples={examples}")
    else:
        command += ["--max-examples=5", "--seed=1", "--phases=examples,fuzzing"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    print(result.stdout, result.stderr)
    assert result.returncode == 0
    assert f"Tested: {len(OPERATIONS)}" in result.stdout
    assert scrape(server.client)['q8d_batch_rows_count{model="kept"}'] > 0
