"""Segmenters, which separate a subject from its background."""
