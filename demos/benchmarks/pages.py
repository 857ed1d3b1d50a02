"""Pages for labelled incidents: `Monitor` beside four peers, by rate, by statistic, and its speed.

`--data DIR` holds `incidents/GROUP/STREAM.npz`, with `t`, `X`, `y` and `start`.
"""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from scipy.spatial.distance import cdist

from odavg_stream import Monitor
from odavg_stream.scoring import model
from odavg_stream.scoring.statistics import EVENT_STATISTICS, SERIES_STATISTICS

JOIN_ROWS = 10  # labelled runs this close are one incident
SLACK_ROWS = 5  # a page may miss an incident by this many
PEER_QUIET_ROWS = 12  # without an alert, after which a peer pages again
RATES = (1e-5, 1e-4, 3e-4, 1e-3)


class LabelledStream(NamedTuple):
    group: str
    times: np.ndarray
    X: np.ndarray
    labels: np.ndarray
    start: int  # the first row that counts


def load_streams(data_directory):
    streams = []
    for path in sorted(data_directory.glob("incidents/*/*.npz")):
        with np.load(path) as file:
            arrays = file["t"], file["X"], file["y"] > 0, int(file["start"])
        streams.append(LabelledStream(path.parent.name, *arrays))
    return streams


def find_spans(rows, max_distance):
    """Return the first and last of each run of ascending rows at most `max_distance` apart."""
    runs = np.split(rows, np.flatnonzero(np.diff(rows) > max_distance) + 1)
    return [(run[0], run[-1]) for run in runs if len(run)]


def count_pages(labels, start, pages):
    """Return the incidents caught, all incidents, false pages and repeated ones."""
    pages, true_pages = pages[pages >= start], set()
    caught_count = incident_count = hit_count = 0
    for first, last in find_spans(np.flatnonzero(labels), JOIN_ROWS):
        inside = pages[(pages >= first - SLACK_ROWS) & (pages <= last + SLACK_ROWS)].tolist()
        true_pages.update(inside)
        hit_count += bool(inside)
        if first >= start:
            caught_count, incident_count = caught_count + bool(inside), incident_count + 1
    repeat_count = max(len(true_pages) - hit_count, 0)
    return np.array([caught_count, incident_count, len(pages) - len(true_pages), repeat_count])


def compute_nab_points(stream, pages):
    """Return the points under NAB's standard profile, and the number of windows."""

    def compute_sigmoid(position):
        return -1.0 if position > 3 else 2 / (1 + np.exp(5 * position)) - 1

    windows, pages = find_spans(np.flatnonzero(stream.labels), 1), pages[pages >= stream.start]
    points = 0.0
    for first, last in windows:
        inside = pages[(pages >= first) & (pages <= last)]
        position = (inside[0] - last - 1) / (last - first + 1) if len(inside) else None
        points += -1 if position is None else compute_sigmoid(position) / compute_sigmoid(-1)
    for page in pages[~stream.labels[pages]]:
        delays = [(page - last) / (last - first) for first, last in windows if last < page]
        points += 0.11 * (compute_sigmoid(delays[-1]) if delays else -1)
    return np.array([points, len(windows)])


def evaluate_pages(streams, pages):
    """Return each group's F1, their mean, the NAB score and the totals."""
    counts, points = {}, np.zeros(2)
    for stream, rows in zip(streams, pages, strict=True):
        own_counts = count_pages(stream.labels, stream.start, rows)
        counts[stream.group] = counts.get(stream.group, 0) + own_counts
        points += compute_nab_points(stream, rows) if stream.group == "nab" else 0
    f1 = {group: 2 * c[0] / max(c[:3].sum(), 1) for group, c in counts.items()}
    caught_count, incident_count, false_count, repeat_count = sum(counts.values()).tolist()
    nab_score = 50 + 50 * points[0] / points[1] if points[1] else np.nan
    totals = {"caught": f"{caught_count}/{incident_count}", "false": false_count}
    return f1 | {
        "mean": np.mean([*f1.values()]),
        "NAB": nab_score,
        **totals,
        "repeats": repeat_count,
    }


def print_figures(name, figures):
    cells = [
        f"{key} {value:.{1 if key == 'NAB' else 3}f}"
        if isinstance(value, float)
        else f"{key} {value}"
        for key, value in figures.items()
    ]
    print(f"{name:34}", "  ".join(cells), flush=True)


def find_monitor_pages(stream, **settings):
    records = Monitor(**settings).observe_many(stream.X, times=stream.times).incidents
    return np.array([r.row for r in records if r.event == "open" and r.kind != "silence"], int)


def evaluate_monitor(streams, **settings):
    with ThreadPoolExecutor(2) as pool:
        return evaluate_pages(
            streams, [*pool.map(partial(find_monitor_pages, **settings), streams)]
        )


def fill_gaps(X):
    return pd.DataFrame(X).ffill().fillna(0).to_numpy(float)


def score_rows_with_forest(rows):
    import rcf3

    width, scores = len(rows[0]), []
    forest = rcf3.Forest(input_dim=width, shingle_size=8 if width == 1 else 1, num_trees=30, seed=0)
    for row in rows:
        scores.append(forest.score(row))
        forest.update(row)
    return np.array(scores)


def score_with_forest(stream):
    return score_rows_with_forest(fill_gaps(stream.X).tolist())


def score_deviations(stream):
    day_rows = int(np.clip(86_400 / np.median(np.diff(stream.times)), 168, 1440))
    frame = pd.DataFrame(stream.X)
    past = frame.rolling(day_rows, min_periods=24)
    return ((frame - past.mean().shift()).abs() / past.std().shift()).max(axis=1).to_numpy()


def score_records(stream):
    frame = pd.DataFrame(stream.X)
    low, high = frame.cummin().ffill().shift(), frame.cummax().ffill().shift()
    return (np.maximum(frame - high, low - frame) / (high - low)).max(axis=1).to_numpy()


def score_window_distances(values, size):
    """Return each window's distance to the nearest of 256 earlier ones, over its past maxima."""
    windows = sliding_window_view(values, size)[:: size // 4]
    steps, half = np.abs(np.diff(windows)), size // 2
    trend = windows[:, half:].mean(1) - windows[:, :half].mean(1)
    columns = windows.mean(1), windows.std(1), windows.min(1), windows.max(1), steps.mean(1)
    descriptors = np.column_stack([*columns, steps.max(1), abs(np.diff(windows, 2)).mean(1), trend])
    distances, start = np.full(len(windows), np.nan), 12
    while start < len(windows):
        stop = start + min(start // 2, 128)
        earlier = descriptors[np.unique(np.linspace(0, start - 4, 256).astype(int))]
        scale = earlier.std(0) + 1e-9 * abs(earlier).max() + 1e-300
        distances[start:stop] = cdist(
            descriptors[start:stop] / scale, earlier / scale, "cityblock"
        ).min(1)
        start = stop
    maxima = pd.Series(distances).rolling(max(96 // size, 1)).max().shift(4)
    ratios = distances / (maxima.expanding(8).quantile(0.99).to_numpy() + 0.5)
    scores = np.zeros(len(values))
    scores[size - 1 :: size // 4] = np.nan_to_num(ratios)
    return scores


def score_windows(stream):
    sizes = [size for size in (8, 32, 128) if size <= len(stream.X)]
    by_feature = [
        np.max([score_window_distances(values, size) for size in sizes], axis=0)
        for values in fill_gaps(stream.X).T
    ]
    return np.sqrt(np.mean(np.square(np.minimum(by_feature, 10)), axis=0))


PEERS = {
    "random cut forest": (score_with_forest, (1.25, 1.5, 1.75, 2, 2.25, 2.5, 3)),
    "nearest window": (score_windows, (1.25, 1.5, 1.75, 2, 2.5, 3, 3.5, 4, 5)),
    "deviations from the last day": (score_deviations, (4, 5, 6, 7, 8, 10)),
    "outside the range so far": (score_records, (0.02, 0.05, 0.1, 0.2, 0.3, 0.5)),
}


def run_monitor(streams):
    print_figures("Monitor", evaluate_monitor(streams))


def run_rates(streams):
    for rate in RATES:
        print_figures(
            f"false_alarm_rate={rate:g}", evaluate_monitor(streams, false_alarm_rate=rate)
        )


def find_pages_with_feedback(stream, reports_misses):
    """Judge each incident as it closes. Report a miss once no page can count for it any more."""
    monitor, pages, verdicts = Monitor(), [], {}
    spans = find_spans(np.flatnonzero(stream.labels), JOIN_ROWS)
    due_spans = {last + SLACK_ROWS + 1: (first, last) for first, last in spans if reports_misses}
    times = stream.times.tolist()
    for row, (values, now) in enumerate(zip(stream.X.tolist(), times, strict=True)):
        record = monitor.observe(dict(enumerate(values)), time=now).incident
        if record and record.kind != "silence" and record.event == "open":
            pages.append(row)
            verdicts[record.id] = any(a - SLACK_ROWS <= row <= b + SLACK_ROWS for a, b in spans)
        elif record and record.id in verdicts:
            monitor.add_feedback(record.id, verdicts.pop(record.id))
        if row in due_spans:
            first, last = due_spans[row]
            if not any(first - SLACK_ROWS <= page < row for page in pages):
                monitor.add_missed_incident(None, *sorted([times[first], times[last]]))
    return np.array(pages, int)


def run_feedback(streams):
    for name, reports_misses in ("pages judged, misses reported", True), ("pages judged", False):
        find_pages = partial(find_pages_with_feedback, reports_misses=reports_misses)
        with ProcessPoolExecutor(2) as pool:
            print_figures(name, evaluate_pages(streams, [*pool.map(find_pages, streams)]))


def run_peers(streams):
    """Each peer gets the one threshold that is best in hindsight."""
    for name, (score_stream, thresholds) in PEERS.items():
        scores, results = [*map(score_stream, streams)], {}
        for threshold in thresholds:
            alerts = (find_spans(np.flatnonzero(s > threshold), PEER_QUIET_ROWS) for s in scores)
            pages = [np.array([first for first, _ in spans], int) for spans in alerts]
            results[threshold] = evaluate_pages(streams, pages)
        best = max(results, key=lambda threshold: results[threshold]["mean"])
        print_figures(f"{name}, {best}", results[best])


def run_ablations(streams):
    """Set one statistic's terms to 0, with no new fit. Its extreme values still alert."""
    tables = {"series": SERIES_STATISTICS, "event": EVENT_STATISTICS}
    for prefix in (f"{stage}.{spec.name}." for stage, table in tables.items() for spec in table):
        parameters = model.load_parameters().copy()
        parameters[[name.startswith(prefix) for name in model.TERM_NAMES], 2:] = 0
        with mock.patch("odavg_stream.monitor.key_state.load_parameters", return_value=parameters):
            print_figures(f"without {prefix[:-1]}", evaluate_monitor(streams))


def measure_seconds(function, *arguments):
    started_at = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started_at


def observe_singly(events, times):
    monitor = Monitor()
    for x, now in zip(events, times, strict=True):
        monitor.observe(x, "host", now)


def run_speed(streams):
    """Time three whole streams of each group, evenly spaced by name: the best of three rounds."""
    ratios = []
    find_monitor_pages(streams[0])  # loads the kernels
    observe_singly([{"x": 1.0}] * 100, range(100))
    print("Microseconds an event, and times as fast as rcf3's Forest")
    for group in dict.fromkeys(stream.group for stream in streams):
        members, seconds, row_count = [s for s in streams if s.group == group], np.zeros(3), 0
        for stream in members[len(members) // 6 :: -(-len(members) // 3)]:
            names = [f"x{j}" for j in range(stream.X.shape[1])]
            events = [dict(zip(names, row, strict=True)) for row in stream.X.tolist()]
            calls = [
                (score_rows_with_forest, fill_gaps(stream.X).tolist()),
                (observe_singly, events, stream.times.tolist()),
                (find_monitor_pages, stream),
            ]
            seconds += np.min([[measure_seconds(*call) for call in calls] for _ in range(3)], 0)
            row_count += len(events)
        forest, single, bulk = seconds / row_count * 1e6
        ratios.append([forest / single, forest / bulk])
        print(
            f"{group:12} Forest {forest:6.1f}  observe {single:5.1f} ({forest / single:4.1f})  "
            f"observe_many {bulk:5.1f} ({forest / bulk:4.1f})"
        )
    single, bulk = np.exp(np.log(ratios).mean(axis=0))
    print(f"geometric mean: observe {single:.1f}, observe_many {bulk:.1f}")


PARTS = {
    "monitor": run_monitor,
    "rates": run_rates,
    "feedback": run_feedback,
    "peers": run_peers,
    "ablations": run_ablations,
    "speed": run_speed,
}


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--data", type=Path, required=True)
    args = parser.parse_args(argv)
    streams = load_streams(args.data)
    for name in args.only:
        PARTS[name](streams)


if __name__ == "__main__":
    main()
