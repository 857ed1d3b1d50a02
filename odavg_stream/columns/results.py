"""Names of the result fields in every output."""

PREFIX = "odavg_"
SCORE, THRESHOLD = "odavg_score", "odavg_threshold"
ALERT, REASON, INCIDENT = "odavg_alert", "odavg_reason", "odavg_incident"
ERROR, INPUT = "odavg_error", "odavg_input"  # why an event was rejected, and its raw text
ROW, MESSAGE_ID = "odavg_row", "odavg_id"  # its row index in a file, or its id in a topic
OTHER = "odavg_other"  # JSON fields that first appeared after the CSV header was written
