"""Day-ahead forecasts of one series. Nothing here knows of incidents, or imports the rest of `anomaly`."""
