"""Monitoring of Kafka topics with Quix Streams."""

import warnings

from odavg_stream import extras

# A dependency of Quix enables its own deprecation warnings on import, which users cannot act on.
with warnings.catch_warnings(record=True):
    extras.import_extra("quixstreams", "kafka")
    from odavg_stream.engines.kafka.node import monitor_stream

__all__ = ["monitor_stream"]
