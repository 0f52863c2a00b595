"""Evaluation of models, and of other tools' outputs, on the same content and style pairs."""
