"""The config's schema, and loading it from YAML and overrides. Nothing here imports torch."""
