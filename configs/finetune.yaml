# Fine-tunes the bundled model on one style image, or on a directory of one artist's work, on a CPU:
#   stylekit train --config finetune.yaml --content my_photos/ --style painting.jpg -o runs/painting
data:
  crop: 256
  content_size: [300, 560]
  style_size: [448, 576]  # Near the resolution at which `stylize` encodes a style.
  augment_style: false
  reuse: 4
  workers: 0
loss:  # Lower content weights than bundled.yaml's, and no ViT, which saves its download and its time.
  normalise: false
  broad_layers: [relu3_1, relu4_1]
  weights:
    gram_share: 1.8
    broad_gram_share: 0.9
    colour: 10
    broad_correlation: 0.45
    outline: 0.12
    halo: 0.5
    blotch: 2
    out_of_range: 2
    grid: 15
optimizer:
  lr: 7e-4
  muon_lr: 0.0015
  clip: 1
  warmup: 10
  cooldown: 0.6
train:
  init: default
  steps: 500
  batch_size: 1
  save_every: 100
