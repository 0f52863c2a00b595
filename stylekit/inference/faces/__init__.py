"""Stylizing faces and other marked regions at a finer scale."""
