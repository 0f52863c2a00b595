# Trains the painter at half resolution, without its upscaler, which is faster. Used by the ablation.
data:
  crop: 256
  content_size: [300, 560]
  style_size: [300, 600]
  reuse: 3
  workers: 0
loss:
  normalise: false
  repaint: false
  content_layers: [relu3_1, relu4_1]
  weights:
    gram_share: 1.6
    colour: 8
    correlation: 0.65
    outline: 0.25
    halo: 0.25
    blotch: 3
    out_of_range: 2
    grid: 10
optimizer:
  lr: 1.2e-3
  muon_lr: 0.0035
  clip: 1
  warmup: 20
  cooldown: 0.9
train:
  steps: 3000
  batch_size: 1
  log_every: 100
  save_every: 500
