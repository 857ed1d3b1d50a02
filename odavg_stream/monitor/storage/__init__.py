"""The stored form of a monitor: its SQLite store, checkpoints of keys, and migrations."""
