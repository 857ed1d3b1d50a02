"""A real Prometheus or Alertmanager on 127.0.0.1, for tests and benchmarks."""

import json
import shutil
import socket
import subprocess
import time

import httpx

PROMETHEUS, PROMTOOL = shutil.which("prometheus"), shutil.which("promtool")
ALERTMANAGER = shutil.which("prometheus-alertmanager") or shutil.which("alertmanager")
_STARTUP_TIMEOUT = 60  # seconds for a server to become ready


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class ServerProcess:
    """Runs during a `with` block, and can be killed and started again on the same port."""

    def __init__(self, program, directory, config, *flags):
        directory.mkdir(exist_ok=True)
        (directory / "config.yml").write_text(json.dumps(config))  # JSON is YAML
        self.address = f"127.0.0.1:{find_free_port()}"
        self.url, self._directory = f"http://{self.address}", directory
        self._command = [program, "--config.file=config.yml", *flags]
        self._command.append(f"--web.listen-address={self.address}")

    def start_process(self):
        log_path = self._directory / "log"
        with log_path.open("ab") as file:
            self.process = subprocess.Popen(self._command, cwd=self._directory, stderr=file)
        deadline = time.monotonic() + _STARTUP_TIMEOUT
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                httpx.get(f"{self.url}/-/ready").raise_for_status()
                return self
            except httpx.HTTPError:
                time.sleep(0.1)
        self.kill_process()
        raise RuntimeError(f"{self._command[0]} did not start: {log_path.read_text()[-1000:]}")

    def kill_process(self, *_):
        self.process.kill()
        self.process.wait()

    __enter__, __exit__ = start_process, kill_process


def create_prometheus(directory, config=None, *flags):
    # Long blocks are left as they are, so that no compaction runs beside a measurement.
    storage = "--storage.tsdb.path=data", "--storage.tsdb.max-block-duration=2h"
    return ServerProcess(PROMETHEUS, directory, config or {}, *storage, *flags)


def create_alertmanager(directory):
    config = {"route": {"receiver": "nobody"}, "receivers": [{"name": "nobody"}]}
    flags = "--storage.path=data", "--cluster.listen-address="
    return ServerProcess(ALERTMANAGER, directory, config, *flags)


def backfill_series(directory, series):
    """Store (selector, times, values) triples for `create_prometheus(directory)` to serve."""
    directory.mkdir(exist_ok=True)
    with (directory / "history.txt").open("w") as file:
        for name, times, values in series:
            file.writelines(f"{name} {v} {t}\n" for t, v in zip(times, values, strict=True))
        file.write("# EOF\n")
    command = [PROMTOOL, "tsdb", "create-blocks-from", "--max-block-duration=1000h", "openmetrics"]
    command += ["history.txt", "data"]
    subprocess.run(command, cwd=directory, check=True, capture_output=True)
    (directory / "history.txt").unlink()
