"""From a content image to a stylized image of any size, through a runtime. Only `refinement` needs torch."""
