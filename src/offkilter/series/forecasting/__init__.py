"""The forecasting core. It works on matrices, and knows neither tables nor incidents."""
