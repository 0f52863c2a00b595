"""Still image I/O: discovery, decoding, metadata and encoding."""
