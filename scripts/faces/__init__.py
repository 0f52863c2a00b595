"""Labeling, training and evaluating the face detector. docs/faces.md has the commands."""
