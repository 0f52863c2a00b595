# The CBAM paper's one-style network. Pass the style with --style IMAGE.
#   Without attention:   --set model.cbam=off
#   With the EFDM loss:  --set loss.weights.distribution=1e5
model:
  architecture: cbam
  cbam: true
data:
  content: data/coco/train2014
  crop: 256
  content_size: [256, 256]
  style_size: [512, 512]
  crop_style: false
  augment_content: false
  augment_style: false
loss:
  normalise: false
  content_layers: [relu2_2]
  style_layers: [relu1_2, relu2_2, relu3_3, relu4_3]
  weights:
    content: 1e5
    gram: 1e10
optimizer:
  lr: 1e-3
train:
  steps: 41_400  # Two passes over COCO.
  batch_size: 4
