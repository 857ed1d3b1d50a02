"""A log with incidents, and the commands that read it."""

from tests.cli.running import odavg
from tests.io.read.reading import make_noise

HEADER = "host,a,b,c\n"
OPTIONS = ["--key", "host", "--threshold", "8"]
X = make_noise(9000)
for start in range(1500, 9000, 1500):
    X[start : start + 20, start % 7 % 3] += start / 10
LINES = [f"{'pq'[i % 2]},{a},{b},{c}\n" for i, (a, b, c) in enumerate(X.tolist())]


def run_uninterrupted(command, lines=LINES):
    return odavg(command, "-", *OPTIONS, input=HEADER + "".join(lines)).stdout


def run_with_state(command, output, state="state.db", code=0):
    return odavg(command, "app.csv", *OPTIONS, "--state", state, "-o", output, code=code)
