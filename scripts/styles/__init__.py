"""The sources of the built-in styles. `scripts/build_styles.py` writes them into the package."""
