"""Saved SCMs, worlds and forecasts. docs/saving.md describes the format."""
