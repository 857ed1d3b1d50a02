"""From events to time series: timestamps, extraction, forecasts and window descriptors."""
