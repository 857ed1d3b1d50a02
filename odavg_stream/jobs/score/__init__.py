"""The run behind `odavg score` and `odavg watch`."""
