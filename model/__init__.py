"""Bars in, forecasts out: no HTTP and no database."""
