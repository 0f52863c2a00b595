# The EFDM paper's model, losses and schedule. For another matcher, and the style loss that goes with it:
#   --set model.matcher=adain
model:
  architecture: efdm
  encoder: vgg19
  matcher: efdm
data:
  content: data/coco/train2014
  style: data/wikiart
  crop: 256
  content_size: [512, 512]
  style_size: [512, 512]
  augment_content: false
  augment_style: false
loss:
  weights:
    matched_content: 1
    distribution: 10
optimizer:
  lr: 1e-4
  inverse_decay: 5e-5
train:
  steps: 160_000
  batch_size: 8
  save_every: 2000
