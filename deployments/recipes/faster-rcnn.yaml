# Faster R-CNN on a pretrained ResNet, for your own photos with boxes. Set data.source.
name: faster-rcnn
workload: detection
data:
  validation_share: 0.2
  preprocessing: {size: auto}
  augmentation: {flip: true}
model:
  name: auto
optimizer:
  name: sgd
  rate: {peak: 0.02, warmup_share: 0.15}
  momentum: 0.9
  weight_decay: 0.0001
  clip_norm: 5
train:
  start_from: hf:timm/resnet18.a1_in1k
  frozen_stages: 1
  epochs: auto
  batch_size: auto
checkpoint:
  every_steps: 100
