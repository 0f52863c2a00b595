# The bundled weights' recipe, sized for a CPU. docs/model.md describes the data and the initial weights.
model:
  revision: 3
  hidden: [8, 16, 32]
data:
  crop: 256
  content_size: [300, 560]
  style_size: [300, 600]
  reuse: 3
  workers: 0
loss:
  normalise: false
  broad_layers: [relu3_1, relu4_1]
  weights:
    gram_share: 2.2
    broad_gram_share: 1.1
    colour: 10
    semantic: 7
    painted: 1.6
    broad_correlation: 0.2
    outline: 0.1
    halo: 0.7
    blotch: 1.5
    out_of_range: 2
    grid: 15
optimizer:
  lr: 4e-4
  muon_lr: 0.001
  clip: 1
  warmup: 20
  cooldown: 0.8
train:
  init: default
  steps: 1200
  batch_size: 1
  log_every: 50
  save_every: 150
