"""The parts of `demos/paper.py`: its data, tables and figures."""
