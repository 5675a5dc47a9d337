"""The page at /ui, and --cors-origin, in a real browser."""

import json
import os
import re
import subprocess

import numpy as np
import pytest
from playwright.sync_api import expect

from browser import choose, chromium, run
from client import npy_body, safetensors_body
from daemon import ROOT, Server
from metrics import scrape
from test_access import ADMIN, API, FORWARDED, WRONG, key_flags
from text_folders import TextFolder
from text_routes import LONG, write_models

MARKUP = "<img src=x onerror=alert(1)>'\"<b>$(false)"
LAYER = {"weight": [[1, 2, 3], [4, 5, 6]], "precision": "float32"}
DOCUMENTS = {
    "layer": LAYER,
    "labelled": LAYER | {"labels": ["cat", MARKUP]},
    "lookup": {
        "tensors": {"table": [[1, 2], [3, 4]]},
        "steps": [{"op": "embedding", "weight": "table", "precision": "float32"}],
    },
    "pair": {"steps": [{"op": "sum", "inputs": ["a", "b"]}]},
    "weights": {"tensors": {"p": [[1, 2]], "q": [[3, 4]]}},
}


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture(scope="module")
def stocked(tmp_path_factory):
    """A server with a model of each kind."""
    folder = tmp_path_factory.mktemp("models")
    TextFolder(folder / "marked", labels=[MARKUP, "plain"])
    with Server(*write_models(folder), "--models", ROOT / "examples/models") as server:
        for name, document in DOCUMENTS.items():
            server.client.put(f"/v1/models/{name}", document).ok(201)
        yield server


@pytest.fixture(scope="module")
def context(browser):
    return browser.new_context(permissions=["clipboard-read", "clipboard-write"])


@pytest.fixture
def visit(context):
    """visit(server) opens its root. Exceptions, violations and outside requests are faults."""
    page, faults = context.new_page(), []

    def note_message(message):
        # Chromium reports every refusal and every violation of the policy as an error.
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    def open_root(server, fragment=""):
        page.on("request", lambda r: r.url.startswith(f"{server.url}/") or faults.append(r.url))
        page.goto(f"{server.url}/{fragment}")
        return page

    page.on("console", note_message)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: (faults.append(dialog), dialog.dismiss()))
    yield open_root
    page.close()
    assert faults == []


def rows(page) -> list[list[str]]:
    cells = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    return page.locator("#result tr").evaluate_all(cells)


def run_curl(page, **variables):
    command = page.locator("#curl").text_content()
    env = {"PATH": os.environ["PATH"]} | variables
    return json.loads(subprocess.check_output(["sh"], input=command.encode(), env=env))


def poll(page):
    """Has the page read the metrics now, as it does when its tab is shown again."""
    with page.expect_request_finished(lambda request: request.url.endswith("/metrics")):
        page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def drop(page, name, content: bytes):
    page.evaluate(
        """([name, bytes]) => {
            const dataTransfer = new DataTransfer();
            dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
            document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
        }""",
        [name, list(content)],
    )


def enter_key(page, key):
    page.locator("#key").fill(key)
    page.keyboard.press("Enter")


def test_the_models_are_listed_with_their_facts(visit, stocked):
    page = visit(stocked, "#weights")
    expect(page).to_have_url(f"{stocked.url}/ui#weights")
    models = stocked.client.get("/v1/models").json()["models"]
    expect(page.locator("#models b")).to_have_text([model["name"] for model in models])
    expect(page.locator("#warnings li")).to_have_text(models[-1]["warnings"])
    expect(page.locator("#try")).to_be_hidden()
    page.locator("#filter").fill("warning")
    expect(page.locator("#models label")).to_have_text([re.compile("weights.*1 warning")])
    page.locator("#filter").fill("RERANK rotated")
    choose(page, "reranker")
    size = stocked.client.get("/v1/models/reranker").json()["bytes"]
    expect(page.locator("#facts dd")).to_contain_text(
        ["rerank", f"{size / 1024:.3g} KiB", "rotated", "24 tokens"]
    )


def test_text_models(visit, stocked):
    page = visit(stocked, "#embedder")
    texts = ["a cat", MARKUP, LONG]
    page.get_by_label("Texts to compare").fill("\n\n".join(texts))
    run(page)
    vectors = np.array([item["embedding"] for item in run_curl(page)["data"]])
    assert [row[0] for row in rows(page)[1:]] == [f"{i + 1}. {t}" for i, t in enumerate(texts)]
    shown = np.array([row[1:] for row in rows(page)[1:]], float)
    np.testing.assert_allclose(shown, vectors @ vectors.T, atol=0.0051)
    expect(page.locator("#timing")).to_contain_text(re.compile(r"took [\d.]+ m?s, with \d long"))
    page.locator("#copy").click()
    assert page.evaluate("navigator.clipboard.readText()") == page.locator("#curl").text_content()

    choose(page, "reranker")
    page.get_by_label("Texts to rank").fill("\n".join(texts))
    run(page)
    ranking = run_curl(page)["results"]
    assert rows(page) == [[texts[r["index"]], "", f"{r['relevance_score']:.3f}"] for r in ranking]

    choose(page, "marked")
    run(page)
    labels = run_curl(page)
    assert rows(page) == [[item["label"], "", f"{item['score']:.3f}"] for item in labels]
    assert MARKUP in [item["label"] for item in labels]
    share = page.locator(".bar").first.evaluate("bar => bar.style.getPropertyValue('--share')")
    assert float(share) == labels[0]["score"]


def test_tensor_models(visit, stocked):
    page = visit(stocked, "#layer")
    run(page)  # the example fits
    assert len(rows(page)[0]) == 2
    page.locator("textarea").fill("1 0 -1\n1, 1, 1\n")
    run(page)
    assert rows(page) == [["-2", "-2"], ["6", "15"]]
    page.locator("textarea").fill(json.dumps([[0.1234567] * 3] * 5000))  # too long for an argument
    run(page)
    assert run_curl(page)["output"]["shape"] == [5000, 2]
    expect(page.locator("#result")).to_contain_text("first 20 of 5,000 rows")
    page.locator("textarea").fill("123456.7 0 0")
    run(page)
    assert rows(page)[0][0].startswith("123456.")
    for text, complaint in [
        ("[[1, 2]]", "3 columns"),
        ("one", "write numbers"),
        ("[1,", "JSON"),
        ("1,,3,4", "empty cell"),
        ('{"input": [[1, 2, 3]], "indices": [1]}', '"indices"'),
    ]:
        page.locator("textarea").fill(text)
        run(page)
        expect(page.locator("#result .error")).to_contain_text(complaint)

    choose(page, "lookup")
    run(page)
    assert rows(page) == [["3", "4"]]

    choose(page, "pair")
    run(page)
    expect(page.locator("#result table")).to_be_visible()
    page.get_by_label("a: float32").fill("[1, 2]")
    page.get_by_label("b: float32").fill("[10, 20.5]")
    run(page)
    assert rows(page) == [["11", "22.5"]]

    choose(page, "digits")
    page.locator("textarea").fill((ROOT / "examples/digit.json").read_text())
    run(page)
    assert [row[0] for row in rows(page)] == run_curl(page)["labels"][0]
    page.get_by_label("Show the best labels").uncheck()
    run(page)
    assert len(rows(page)[0]) == 10


def test_names_labels_warnings_and_errors_stay_text(visit, start_server):
    server = start_server()
    tensors = {MARKUP: {"dtype": "int8", "data": [[1, 2]]}, "bias": [0.5]}
    step = {
        "op": "linear",
        "input": f"{MARKUP}i",
        "weight": MARKUP,
        "bias": "bias",
        "output": f"{MARKUP}o",
    }
    server.client.put("/v1/models/constructor", {"tensors": tensors, "steps": [step]}).ok(201)
    server.client.put("/v1/models/labelled", DOCUMENTS["labelled"]).ok(201)
    page = visit(server, f"#{MARKUP}")
    run(page)
    for part in ["#facts", "#warnings", "#fields", "#result"]:
        expect(page.locator(part)).to_contain_text(MARKUP)
    assert list(run_curl(page)) == [f"{MARKUP}o"]
    page.locator("textarea").fill('"a"')
    run(page)
    expect(page.locator("#result .error")).to_contain_text(MARKUP)
    choose(page, "labelled")
    run(page)
    assert [row[0] for row in rows(page)] == [MARKUP, "cat"]
    drop(page, f"{MARKUP}.json", json.dumps({"steps": [{"op": MARKUP}]}).encode())
    expect(page.locator("#upload-status.error")).to_contain_text("<img src=x")
    assert page.locator("main img").count() == 0


def test_the_curl_line_has_no_control_character(visit, start_server):
    server = start_server()
    step = {"op": "relu", "input": "\x7f\x7f\x7f$(date)\x1b\x9b\u202e"}
    server.client.put("/v1/models/m", {"steps": [step]}).ok(201)
    page = visit(server, "#m")
    run(page)
    assert page.locator("#curl").text_content().replace("\n", "").isprintable()
    assert "output" in run_curl(page)


def test_the_charts_show_calls_and_not_the_polling(visit, start_server):
    server = start_server()
    for name in ("busy", "idle"):
        server.client.put(f"/v1/models/{name}", LAYER).ok(201)
    page = visit(server)
    expect(page.locator("#connection")).to_have_text("Live")
    poll(page)
    expect(page.locator("#requests b")).to_have_text(["0", "0"])
    expect(page.locator("#latency b")).to_have_text(["–", "–"])  # noqa: RUF001
    expect(page.locator("#queue b")).to_have_text("0")
    expect(page.locator("#memory b")).to_have_text(
        [re.compile(r"\d [MG]iB"), re.compile(r"\d KiB")]
    )

    for width in (3, 3, 3, 2):
        server.client.post("/v1/models/busy/infer", {"input": [[1] * width]})
    mean_ms = scrape(server.client)['q8d_call_duration_seconds_sum{model="busy"}'] / 3 * 1000
    poll(page)
    totals = page.locator("#model-totals")
    expect(totals).to_contain_text("3 calls so far")
    figures = page.locator("#model-latency b").all_text_contents()
    mean, p99 = (float(figure.removesuffix(" ms")) for figure in figures)
    assert mean == pytest.approx(mean_ms, rel=0.01) and mean <= p99
    expect(page.locator("#models .mean")).to_have_text([f"{mean:g} ms", ""])
    for line in [
        "#requests .line0",
        "#requests .line1",
        "#latency .line0",
        "#model-latency .line0",
    ]:
        path = page.locator(line.replace(" ", " path")).get_attribute("d")
        assert min(float(y) for y in re.findall(r" ([\d.]+)", path)) < 100, line  # 100 is zero
    choose(page, "idle")
    expect(totals).to_contain_text("No calls yet")
    assert page.locator("#model-latency path.line0").get_attribute("d") == ""

    # The page's own timer finds the deletion, and lost counters make no negative rate.
    server.client.delete("/v1/models/busy").ok(204)
    expect(page.locator("#models b")).to_have_text(["idle"])
    expect(page.locator("#requests b")).to_have_text(["0", "0"])
    server.stop()
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    expect(page.locator("#connection")).to_have_text("The server does not answer.")


def test_dropping_a_file(visit, start_server):
    server = start_server()
    page = visit(server)
    expect(page.get_by_text("No models yet")).to_be_visible()
    drop(page, "my layer.npy", npy_body(np.ones((2, 3), np.float32)))
    expect(page.locator("#upload-status")).to_have_text("my-layer is uploaded.")
    expect(page.locator("#model-name")).to_have_text("my-layer")

    layers = {"a.weight": np.ones((4, 3), np.float32), "b.weight": np.ones((2, 4), np.float32)}
    drop(page, "my-layer.safetensors", safetensors_body(layers))
    expect(page.locator("#upload-status")).to_contain_text("already")
    assert server.client.get("/v1/models/my-layer").json()["version"] == 1
    page.get_by_role("button", name="Replace").click()
    expect(page.locator("#warnings li")).to_have_count(1)
    page.get_by_label("Settings").fill("layers=a,relu,b&labels=cat,dog")
    page.get_by_role("button", name="Replace").click()
    run(page)
    assert [row[0] for row in rows(page)] == ["cat", "dog"]


def test_choosing_a_large_file(visit, start_server, context, tmp_path):
    np.save(tmp_path / "large.npy", np.ones((512, 1024), np.float32))
    np.save(tmp_path / "huge.npy", np.ones((4096, 1024), np.float32))
    page = visit(start_server("--max-upload", "4M"))
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Upload a model").click()
    chooser.value.set_files(tmp_path / "huge.npy")
    expect(page.locator("#upload-status.error")).to_contain_text("--max-upload")

    speeds = {"offline": False, "latency": 0, "downloadThroughput": -1, "uploadThroughput": 2e6}
    session = context.new_cdp_session(page)
    session.send("Network.enable")
    session.send("Network.emulateNetworkConditions", speeds)
    page.evaluate("""() => {
        const bar = document.querySelector("progress");
        window.shares = [];
        const note = () => bar.hidden || shares.push(bar.value);
        new MutationObserver(note).observe(bar, {attributes: true});
    }""")
    page.locator("#file").set_input_files(tmp_path / "large.npy")
    expect(page.locator("#upload-status")).to_have_text("large is uploaded.")
    assert any(0 < share < 1 for share in page.evaluate("shares"))
    expect(page.locator("progress")).to_be_hidden()


def test_no_upload_is_offered_through_a_proxy(visit, start_server):
    server = start_server()
    page = visit(server)
    page.set_extra_http_headers(FORWARDED)
    page.reload()
    expect(page.locator("#no-uploads")).to_be_visible()
    drop(page, "m.json", json.dumps(LAYER).encode())
    poll(page)
    assert not any('method="PUT"' in series for series in scrape(server.client))


def test_keys(visit, start_server, tmp_path):
    flags = key_flags(tmp_path, api=API, admin=ADMIN)
    page = visit(start_server(*flags, "--models", ROOT / "examples/models"))
    expect(page.locator("#key")).to_be_focused()
    enter_key(page, WRONG)
    expect(page.locator("#key-reason")).to_contain_text("does not know that key")
    enter_key(page, API)
    run(page)
    assert API not in page.content() + page.url
    assert run_curl(page)["code"] == "unauthorized"
    assert run_curl(page, API_KEY=API)["labels"][0][0] == rows(page)[0][0]

    page.reload()
    page.get_by_role("button", name="Enter a key").click()
    expect(page.locator("#drop")).to_be_hidden()
    enter_key(page, ADMIN)
    expect(page.locator("#drop")).to_be_visible()
    drop(page, "m.json", json.dumps(LAYER).encode())
    expect(page.locator("#model-name")).to_have_text("m")
    page.get_by_role("button", name="Change key").click()
    enter_key(page, "")
    expect(page.locator("main")).to_be_hidden()


def test_the_keyboard_is_enough(visit, stocked):
    page = visit(stocked)
    expect(page.locator("#model-name")).to_have_text("classifier")
    for key in ["Tab", "Tab", "ArrowDown", "ArrowDown"]:
        page.keyboard.press(key)
    expect(page.locator("#model-name")).to_have_text("embedder")
    for key in ["Tab", "Tab", "Control+a", "a", "Enter", "b", "Control+Enter"]:
        page.keyboard.press(key)
    expect(page.locator("#result th[scope=row]")).to_have_text(["1. a", "2. b"])


def test_a_narrow_screen_in_light_and_dark(visit, stocked):
    page = visit(stocked)
    page.set_viewport_size({"width": 320, "height": 640})
    for name in ["embedder", "labelled", "digits"]:
        choose(page, name)
        run(page)
        assert page.evaluate("document.documentElement.scrollWidth") <= 320

    def brightness(part):
        colour = page.evaluate(f"getComputedStyle(document.body).{part}")
        return np.mean([int(n) for n in re.findall(r"\d+", colour)])

    assert brightness("color") < 60 and brightness("backgroundColor") > 200
    page.emulate_media(color_scheme="dark")
    assert brightness("color") > 200 and brightness("backgroundColor") < 60


def test_5000_models(visit, start_server, tmp_path):
    for i in range(5000):
        (tmp_path / f"m{i:04}.json").write_text(json.dumps(LAYER))
    server = start_server("--models", tmp_path)
    page = visit(server)
    expect(page.locator("#model-count")).to_have_text("5,000")
    assert page.locator("*").count() < 1000
    page.get_by_role("button", name="Show more").click()
    expect(page.locator("[value=m0100]")).to_be_focused()
    page.locator("#filter").fill("m499")
    expect(page.locator("#model-count")).to_have_text("10 of 5,000")
    choose(page, "m4999")
    run(page)
    poll(page)
    expect(page.locator("#model-totals")).to_contain_text("1 call so far")
    listings = 'q8d_requests_total{model="",method="GET",route="/v1/models",status="200"}'
    assert scrape(server.client)[listings] == 1


def test_cors_from_a_second_origin(context, start_server, stocked, tmp_path):
    """Two other servers lend their origins, through a reply that has no policy of its own."""
    named, unnamed = stocked, start_server()
    server = start_server("--cors-origin", named.url, *key_flags(tmp_path, api=API))
    page = context.new_page()

    def fetch(method, path, body=None, key=API):
        script = """async ([url, method, body, key]) => {
            const headers = {Authorization: `Bearer ${key}`, "X-Request-Id": "r"};
            const reply = await fetch(url, {method, body, headers}).catch(() => null);
            if (!reply) return "blocked";
            const exposed = Object.fromEntries(reply.headers);
            return {...exposed, ...await reply.json(), status: reply.status};
        }"""
        return page.evaluate(script, [server.url + path, method, body and json.dumps(body), key])

    page.goto(f"{named.url}/v2")
    reply = fetch("POST", "/v1/ops/relu", {"input": [-1, 2]})
    assert reply["output"]["data"] == [0, 2]
    assert reply["x-request-id"] == "r" and "compute" in reply["server-timing"]
    assert fetch("POST", "/v1/ops/relu", {"input": [1]}, key=WRONG)["code"] == "unauthorized"
    assert fetch("POST", "/v1/embeddings", {"input": "a", "model": "absent"})["status"] == 404
    assert fetch("PUT", "/v1/models/m", LAYER) == "blocked"
    assert fetch("DELETE", "/v1/models/m") == "blocked"
    assert fetch("POST", "/v2/repository/models/m/unload") == "blocked"
    assert fetch("GET", "/metrics") == "blocked"
    page.goto(f"{unnamed.url}/v2")
    assert fetch("POST", "/v1/ops/relu", {"input": [1]}) == "blocked"
    page.close()
    admin = server.connect({"Authorization": f"Bearer {API}"})
    assert not any(re.search("PUT|DELETE|unload", series) for series in scrape(admin))
