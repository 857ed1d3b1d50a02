from contextlib import closing
from types import SimpleNamespace

import numpy as np

from odavg_stream.monitor.storage.store import Store
from odavg_stream.scoring.model import compute_threshold
from odavg_stream.server.history.database import HistoryDatabase, encode_json
from odavg_stream.server.history.scores import merge_scores
from odavg_stream.server.sensitivity import preview_rate

LOW, CURRENT, HIGH = map(compute_threshold, (1e-2, 1e-4, 1e-6))


def add_page(store, name, start, peak, kind="deviation"):
    record = encode_json({"id": name, "key": "a", "kind": kind, "peak": peak})
    row = name, start, start + 60
    store.execute("INSERT INTO history_incidents VALUES (?, ?, ?, 'a', ?, ?)", *row, kind, record)
    summary = encode_json({"id": name, "incident_ids": [name]})
    store.execute("INSERT INTO history_groups VALUES (?, ?, ?, NULL, NULL, ?)", *row, summary)


def test_the_preview_adds_near_misses_and_removes_mild_pages():
    mild, near_miss = (CURRENT + HIGH) / 2, (LOW + CURRENT) / 2
    with closing(Store(None)) as store:
        source = SimpleNamespace(history=HistoryDatabase(None))
        source.history.attach_store(store)
        summary = encode_json({"last_time": 90_000, "threshold": CURRENT})
        store.execute("INSERT INTO history_summary VALUES (0, ?)", summary)
        store.execute("INSERT INTO history_keys (id, key) VALUES (1, 'a'), (2, 'b')")
        add_page(store, "mild", 9000, mild)
        add_page(store, "grown", 18_000, mild)
        add_page(store, "limit", 27_000, mild, "limit")
        scores = [(1, 9000, mild), (1, 18_000, 2 * HIGH), (1, 60_000, 1.0)]
        scores += [(1, 36_000, near_miss), (1, 36_300, near_miss), (2, 36_300, near_miss)]
        key_ids, seconds, values = np.array(scores).T
        merge_scores(store, key_ids, seconds, values)
        more, same, fewer = (preview_rate(source, rate, 86_400) for rate in (1e-2, 1e-4, 1e-6))
    assert [(page["start"], page["keys"]) for page in more["added"]] == [(36_000, ["a", "b"])]
    assert [group["id"] for group in fewer["removed"]] == ["mild"]
    assert not (more["removed"] or fewer["added"] or same["added"] or same["removed"])
