"""Carrying the series to another release."""
