"""Thin adapters that run the detectors on Kafka and on Dask."""
