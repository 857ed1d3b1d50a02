"""Series of a Prometheus server as events: its history first, and then each new step."""
