import numpy as np
import pytest

from odavg_stream.report.timeline import BUCKET_COUNT, BucketedMaxima, Peak, ScoreSeries, Timeline


def split_randomly(rng, n):
    return np.split(np.arange(n), np.unique(rng.integers(1, n, 30)))


@pytest.mark.parametrize("seed", range(20))
def test_buckets_hold_their_highest_event_however_they_arrive(seed):
    rng = np.random.default_rng(seed)
    n = rng.integers(2, 2000)
    rows = rng.integers(1000) + np.cumsum(rng.integers(1, 5, n))
    scores, thresholds = rng.lognormal(size=(2, n))
    thresholds[rng.random(n) < 0.3] = np.inf
    series_indices = np.sort(rng.integers(3, size=n)) if seed % 2 else rng.integers(3, size=n)
    maxima, events = BucketedMaxima(16), ScoreSeries(scores, thresholds, rows, rng.random(n))
    for part in split_randomly(rng, n):
        maxima.add_events(ScoreSeries(*(column[part] for column in events)), series_indices[part])

    for index in np.unique(series_indices):
        buckets = (rows - rows[0]) >> maxima.shift
        assert min(rows[-1] - rows[0], 8) <= buckets[-1] + 1 <= 16
        in_series = series_indices == index
        peak_indices = [
            np.argmax(scores * (in_series & (buckets == b))) for b in np.unique(buckets[in_series])
        ]
        np.testing.assert_array_equal(maxima.get_series(index), np.array(events)[:, peak_indices])


def fill_timeline(scores, parts):
    timeline = Timeline()
    for rows in parts:
        thresholds = np.full(len(rows), np.inf)
        timeline.add_events(
            ScoreSeries(scores[rows], thresholds, rows, thresholds),
            lambda i, r=rows: Peak(r[i], scores[r[i]]),
        )
    return timeline


def test_each_peak_is_the_first_highest_event_of_its_bucket():
    rng = np.random.default_rng(0)
    scores = rng.integers(1, 9, BUCKET_COUNT * 16).astype(float)
    timeline = fill_timeline(scores, split_randomly(rng, len(scores)))
    expected = scores.reshape(BUCKET_COUNT, 16).argmax(axis=1) + np.arange(BUCKET_COUNT) * 16
    assert timeline.maxima.get_series().rows.tolist() == expected.tolist()
    assert {peak.row for peak in timeline.get_top_peaks(50)} <= set(expected.tolist())


def test_one_long_incident_does_not_fill_the_list_of_peaks():
    scores = np.ones(2000)
    scores[500:510] = np.arange(50, 60)
    scores[1500] = 7
    peaks = fill_timeline(scores, [np.arange(2000)]).get_top_peaks(2)
    assert [peak.row for peak in peaks] == [509, 1500]


def test_rows_that_run_backwards_are_refused():
    maxima = BucketedMaxima(16)
    maxima.add_events(ScoreSeries(*np.full((4, 1), 5)))
    with pytest.raises(ValueError, match="ascending"):
        maxima.add_events(ScoreSeries(*np.full((4, 1), 4)))
