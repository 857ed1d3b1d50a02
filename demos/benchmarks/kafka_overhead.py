"""The time per event that scoring adds to a Quix application, against a stateful counter.

Both runs read JSON from librdkafka's mock cluster, commit every five seconds, and write JSON back.
The time to produce the input is excluded.
"""

import argparse
import logging
import tempfile
import time

import numpy as np
import orjson
from quixstreams import Application
from quixstreams.models import TopicConfig

from odavg_stream import Monitor
from odavg_stream.engines.kafka import monitor_stream
from odavg_stream.engines.kafka.app import build_pipeline
from odavg_stream.engines.kafka.step import MessageScorer
from odavg_stream.engines.kafka.topics import Topics

if __package__:
    from . import mock_kafka
else:
    import mock_kafka

BATCH_SIZE = 10_000  # the cluster retains 5 MiB per partition, so the input is produced in batches


def build_counter(app):
    def count_event(value, state):
        state.set("n", value.setdefault("n", state.get("n", 0) + 1))
        return value

    app.dataframe(app.topic("in")).apply(count_event, stateful=True).to_topic(app.topic("out"))


def build_command(app):
    build_pipeline(
        app, Topics("in", "out", "errors"), TopicConfig(mock_kafka.PARTITIONS, 1), MessageScorer()
    )


def build_library_step(app):
    monitor_stream(app.dataframe(app.topic("in"))).to_topic(app.topic("out"))


def measure_microseconds(build, n_events, n_keys, names):
    producer, address = mock_kafka.start_cluster()
    rng = np.random.default_rng(0)
    produced_count = processed_count = 0
    started_at = produce_seconds = 0.0

    def produce_batch():
        nonlocal produced_count
        for row in (
            rng.normal(50, 5, (min(BATCH_SIZE, n_events - produced_count), len(names)))
            .round(3)
            .tolist()
        ):
            value = orjson.dumps(dict(zip(names, row, strict=True)))
            producer.produce("in", value, f"host-{produced_count % n_keys}")
            produced_count += 1
        producer.flush()

    def on_processed(*_):
        nonlocal processed_count, started_at, produce_seconds
        processed_count += 1
        if processed_count == 1:
            started_at = time.perf_counter()
        if processed_count % BATCH_SIZE == 0:
            start = time.perf_counter()
            produce_batch()
            produce_seconds += time.perf_counter() - start
        if processed_count == n_events:
            app.stop()

    produce_batch()
    produce_batch()
    with tempfile.TemporaryDirectory() as directory:
        app = Application(
            address,
            consumer_group="benchmark",
            auto_offset_reset="earliest",
            state_dir=directory,
            on_message_processed=on_processed,
            loglevel=None,
        )
        build(app)
        app.run(collect=False)
        return (time.perf_counter() - started_at - produce_seconds) / n_events * 1e6


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=2_000_000)
    parser.add_argument("--keys", type=int, default=1000)
    parser.add_argument("--features", type=int, default=10)
    parser.add_argument("--function", action="store_true", help="time monitor_stream instead")
    args = parser.parse_args(argv)
    names = [f"metric_{j}" for j in range(args.features)]
    mock_kafka.patch_admin_calls()

    monitor, sizes = Monitor(), []
    for rows in np.split(np.random.default_rng(0).normal(size=(60_000, len(names))), 120):
        monitor.observe_many(rows, features=names)
        sizes.append(len(monitor.snapshot()))
    for _ in range(3):  # also compiles the kernels that an alert uses
        monitor.observe(dict.fromkeys(names, 99.0))
    print(f"snapshot of a key: {sizes[0] / 1e3:.0f} KB at first, {max(sizes) / 1e3:.0f} KB at most")

    build_scorer = build_library_step if args.function else build_command
    counter_us, scoring_us = (
        measure_microseconds(build, args.events, args.keys, names)
        for build in (build_counter, build_scorer)
    )
    print(f"{args.events:,} events, {args.keys:,} keys, {args.features} features")
    added_us = scoring_us - counter_us
    print(f"counting {counter_us:.1f} µs, scoring {scoring_us:.1f} µs", end=": ")
    print(f"adds {added_us:.1f} µs an event")


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    main()
