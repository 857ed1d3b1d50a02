"""The demo: monitor river's water flow and a simulated wave, and score river's Shuttle data."""

from datetime import datetime, timedelta
from time import perf_counter
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from odavg_stream.monitor import Incident, Monitor
from odavg_stream.stream.detector import ODAVG
from odavg_stream.stream.results import Reason

if TYPE_CHECKING:
    from odavg_stream.report import StreamReport

SHUTTLE_TITLE = "Shuttle: sensor readings of a NASA space shuttle"
WATER_TITLE = "Water flow through a pipeline: hourly, in litres a second (Tecnojest, in river)"
WATER_FAULTS = "Its publisher lists three collapses and one peak."
WAVE_TITLE = "Simulated: a load that rises and falls every 100 minutes, sampled each minute"
WAVE_FAULTS = "On Mar 05 from 09:00 to 14:00 it stays at its mean."
_WAVE_START = datetime(2027, 3, 1)
_WAVE_MINUTES = 5 * 1440
_FLAT_MINUTES = slice(4 * 1440 + 9 * 60, 4 * 1440 + 14 * 60)
WARMUP_EVENTS = 1000  # excluded from the accuracy, since any detector has to learn first
_COMPILE_EVENTS = 3000  # enough to call every kernel

type IncidentPair = tuple[Incident, Incident | None]  # the open record, and any close record


class LabelledEvents(NamedTuple):
    """Events as dicts and as a table, with their labels."""

    dicts: list[dict[str, float]]
    table: np.ndarray
    features: list[str]
    is_anomaly: np.ndarray


class Evaluation(NamedTuple):
    """Accuracy, events a second one at a time and in bulk, and the top outliers."""

    roc_auc: float
    anomaly_count: int
    hit_count: int  # labelled anomalies among the `anomaly_count` highest scores
    single_rate: float
    bulk_rate: float
    top_outliers: list[tuple[int, float, list[Reason]]]  # row, score and reasons


def load_shuttle() -> LabelledEvents:
    """Read the data set from river's package directory."""
    from river.datasets import Shuttle

    dicts, labels = zip(*Shuttle(), strict=True)
    table = np.array([list(x.values()) for x in dicts], float)
    return LabelledEvents(list(dicts), table, list(dicts[0]), np.array(labels, bool))


def compute_roc_auc(is_anomaly: np.ndarray, scores: np.ndarray) -> float:
    """Return the probability that an anomaly scores above a normal event, ties counting half.

    >>> compute_roc_auc(np.array([False, False, True, True]), np.array([1.0, 2.0, 2.0, 3.0]))
    0.875
    """
    normal, anomalous = np.sort(scores[~is_anomaly]), scores[is_anomaly]
    ranks = normal.searchsorted(anomalous, "left") + normal.searchsorted(anomalous, "right")
    return float(ranks.mean() / (2 * len(normal)))


def evaluate_detector(events: LabelledEvents, top: int) -> Evaluation:
    """Score each event and then learn it, on default settings."""
    # These untimed calls compile or load the kernels.
    _score_one_by_one(events.dicts[:_COMPILE_EVENTS])
    ODAVG().score_learn_many(events.table[:_COMPILE_EVENTS], events.features)

    single_start = perf_counter()
    _score_one_by_one(events.dicts)
    bulk_start = perf_counter()
    scores = ODAVG().score_learn_many(events.table, events.features)
    single_seconds, bulk_seconds = bulk_start - single_start, perf_counter() - bulk_start

    ranking = WARMUP_EVENTS + np.argsort(-scores[WARMUP_EVENTS:], kind="stable")
    anomaly_count = int(events.is_anomaly[WARMUP_EVENTS:].sum())
    rows = ranking[:top].tolist()
    reasons = _explain_rows(events, rows)
    return Evaluation(
        compute_roc_auc(events.is_anomaly[WARMUP_EVENTS:], scores[WARMUP_EVENTS:]),
        anomaly_count,
        int(events.is_anomaly[ranking[:anomaly_count]].sum()),
        len(scores) / single_seconds,
        len(scores) / bulk_seconds,
        [(row, scores[row], reasons[row]) for row in rows],
    )


def _score_one_by_one(dicts: list[dict[str, float]]) -> None:
    model = ODAVG()
    for x in dicts:
        model.score_one(x)
        model.learn_one(x)


def _explain_rows(events: LabelledEvents, rows: list[int]) -> dict[int, list[Reason]]:
    """Replay the stream, and explain each of `rows` just before it is learned."""
    model, reasons = ODAVG(), {}
    for row in sorted(rows):
        model.learn_many(events.table[model.n_learned : row], events.features)
        reasons[row] = model.explain_one(events.dicts[row])
    return reasons


def monitor_water_flow(report: StreamReport | None = None) -> tuple[list[IncidentPair], bytes]:
    """Monitor the water flow that river ships. Return its incidents and the rendered `report`."""
    from river.datasets import WaterFlow

    events, flows = zip(*WaterFlow(), strict=True)
    times, html = [x["Time"] for x in events], b""
    with Monitor() as monitor:
        X = np.array(flows)[:, None]
        verdicts = monitor.observe_many(X, times=times, features=["flow"], expected=True)
        if report:
            report.add(verdicts, times=times)
            html = report.render(monitor.model(), [WATER_FAULTS])
    return _pair_records(verdicts.incidents), html


def simulate_wave() -> tuple[list[datetime], np.ndarray]:
    """Return the times and values of a noisy sine wave that stops for five hours."""
    wave = 20 * np.sin(2 * np.pi * np.arange(_WAVE_MINUTES) / 100)
    wave[_FLAT_MINUTES] = 0
    times = [_WAVE_START + timedelta(minutes=minute) for minute in range(_WAVE_MINUTES)]
    return times, 50 + wave + np.random.default_rng(0).normal(0, 1, _WAVE_MINUTES)


def monitor_wave() -> list[IncidentPair]:
    """Monitor the simulated wave, in which no single value is unusual. Return its incidents."""
    times, values = simulate_wave()
    with Monitor() as monitor:
        verdicts = monitor.observe_many(values[:, None], times=times, features=["load"])
    return _pair_records(verdicts.incidents)


def _pair_records(records: list[Incident]) -> list[IncidentPair]:
    closed = {record.id: record for record in records if record.event == "close"}
    return [(record, closed.get(record.id)) for record in records if record.event == "open"]
