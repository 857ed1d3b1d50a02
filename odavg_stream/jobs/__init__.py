"""Whole runs over files."""
