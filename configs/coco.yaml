# The default model on COCO and WikiArt, sized for one GPU. Its losses are those of bundled.yaml.
data:
  content: data/coco/train2014
  style: data/wikiart
  crop: 256
  content_size: [320, 640]
  style_size: [288, 640]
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
  lr: 1e-3
  muon_lr: 0.002
  clip: 1
  warmup: 100
  cooldown: 0.6
train:
  steps: 40_000
  batch_size: 8
