"""The `painter` and `universal` architectures: a small network at half resolution, between fixed rules."""
