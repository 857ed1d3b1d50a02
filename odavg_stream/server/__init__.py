"""`odavg serve`: several sources, their history, an API and a dashboard."""
