"""Architectures, their parts, and their stored formats. `spec` and `manifest` import no torch."""
