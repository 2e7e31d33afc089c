"""Datasets and augmentation for the trainers."""
