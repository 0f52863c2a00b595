"""Tensor operations on torch: matching, losses, mixing and pyramids."""
