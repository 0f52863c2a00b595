"""Refinement of a stylized image by gradient descent on VGG losses."""
