"""`odavg serve` in a subprocess on 127.0.0.1, and Chromium, for tests and benchmarks."""

import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

import httpx

COMMAND = [sys.executable, "-c", "from odavg_stream.cli import main; main()"]
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
_CHROMIUM_FLAGS = "gpu", "quic", "background-networking", "component-update", "sync"


def poll_until(get_result, timeout=300):
    """Return the first true result. The timeout allows for compiling the kernels."""
    deadline = time.monotonic() + timeout
    while not (result := get_result()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{get_result.__qualname__} was false for {timeout} s")
        time.sleep(0.1)
    return result


class LocalServer:
    """Runs during a `with` block, and can be killed and started again. `client` calls it."""

    def __init__(self, directory, config, *arguments, **environment):
        self.directory, self.log_path = directory, directory / "server.log"
        if config:
            (directory / "odavg.toml").write_text(config)
            arguments = "--config", str(directory / "odavg.toml"), *arguments
        self._command = [*COMMAND, "serve", "--port=0", *arguments]
        inherited = {
            n: v for n, v in os.environ.items() if n not in ("ODAVG_TOKEN", "ODAVG_NOTIFY")
        }
        self._environment = inherited | environment

    def _find_url(self):
        log = self.log_path.read_text()
        if self.process.poll() is not None:
            raise RuntimeError(f"the server has exited: {log}")
        return re.search(r"dashboard is at (\S+)\n", log)

    def start_process(self):
        with self.log_path.open("wb") as log:
            self.process = subprocess.Popen(self._command, stderr=log, env=self._environment)
        self.url = poll_until(self._find_url)[1]
        token = self._environment.get("ODAVG_TOKEN")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.client = httpx.Client(base_url=self.url, headers=headers, timeout=120, trust_env=False)
        poll_until(lambda: self.client.get("/healthz").is_success)
        return self

    def kill_process(self, *_):
        self.process.kill()
        self.process.wait()
        self.client.close()

    __enter__, __exit__ = start_process, kill_process

    def fetch_json(self, path, **parameters):
        return self.client.get(f"/api/v1/{path}", params=parameters).raise_for_status().json()

    def get_source(self, name):
        return next(item for item in self.fetch_json("status")["sources"] if item["name"] == name)

    def wait_for_events(self, name, event_count):
        poll_until(lambda: self.get_source(name)["event_count"] >= event_count)


@contextmanager
def open_browser():
    """Yield Playwright's handle of a headless Chromium that makes no requests of its own."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        flags = ["--no-first-run", *(f"--disable-{name}" for name in _CHROMIUM_FLAGS)]
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=flags)
