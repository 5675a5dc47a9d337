"""A headless Chromium that can reach only loopback."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from daemon import PATIENCE

FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def chromium():
    program = shutil.which("chromium")
    assert program, "chromium is not on the PATH; scripts/test installs it"
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=FLAGS)


def choose(page, name):
    page.locator(f'#models label:has([value="{name}"])').click()
    expect(page.locator("#model-name")).to_have_text(name)


def run(page):
    """Tries the chosen model, and waits for the result or the error."""
    page.locator("#run").click()
    page.locator("#result :is(table, .error)").first.wait_for()
