"""Devices, threads, signals and import wrappers."""
