"""Harmonization engines: their protocol, their table and their implementations."""
