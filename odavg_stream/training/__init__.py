"""The simulator, and the fit of the scoring model to it. Run `python -m odavg_stream.training`."""
