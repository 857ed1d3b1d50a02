"""From time series to scores: statistics, their history, and the trained model."""
