"""Serialization of rows and their results."""
