"""Image arithmetic on NumPy and Pillow, with no file formats."""
