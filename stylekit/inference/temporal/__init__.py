"""Temporal consistency for video."""
