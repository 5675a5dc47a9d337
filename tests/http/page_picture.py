"""Remakes docs/page.png. Give it the paths of real models, all-MiniLM-L6-v2 among them:

    Q8D_BINARY=build/release/server/q8d .cache/venv/bin/python tests/http/page_picture.py PATH...

It takes half a minute. Run it on a quiet machine, since its latencies are in the picture.
"""

import json
import math
import sys
import time

from browser import choose, chromium, run
from daemon import ROOT, Server

MODEL = "all-MiniLM-L6-v2"
SECONDS = 30


def send_light_load(client):
    digit = json.loads((ROOT / "examples/digit.json").read_text())
    start = time.monotonic()
    while (elapsed := time.monotonic() - start) < SECONDS:
        client.post("/v1/embeddings", {"model": MODEL, "input": "A cat sleeps on the sofa."}).ok()
        client.post("/v1/models/digits/infer", digit).ok()
        time.sleep(0.08 + 0.04 * math.sin(elapsed / 4))


def main(paths):
    flags = [f"--models={path}" for path in [ROOT / "examples/models", *paths]]
    with Server(*flags) as server, chromium() as browser:
        page = browser.new_page(viewport={"width": 1200, "height": 600})
        page.goto(server.url)
        choose(page, MODEL)
        send_light_load(server.client)
        run(page)
        page.screenshot(path=ROOT / "docs/page.png", full_page=True)


if __name__ == "__main__":
    main(sys.argv[1:])
