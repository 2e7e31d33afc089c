"""Devices, model weights, caches, progress reporting and the base class of settings."""
