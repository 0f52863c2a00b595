"""Photo mode: transfers the tone and color of the model's output to the content image with smooth maps."""
