"""What a source's state keeps for the dashboard, in the transactions of its monitor."""
