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
  name: thor
  rate: {peak: 0.009, warmup_share: 0.15}
  momentum: 0.8
  nesterov: true
  weight_decay: 0.0001
  clip_norm: 5
  rate_factors: {"pyramid.*": 3.33, "rpn.*": 3.33, "head.*": 3.33} # what is not pretrained
  thor:
    damping: {initial: 0.3}
    interval: 8
    interval_growth: 1.3
    invert_above: 0
    running_average: 0.5
    factor_patches: 2048
    relative_damping: [0.3, 3]
    trust_ratio: 0.5
train:
  start_from: hf:timm/resnet18.a1_in1k
  pretrained: hf:timm/resnet18.a1_in1k # for the first night of start_from: champion
  frozen_stages: 1
  epochs: auto
  batch_size: auto
checkpoint:
  every_steps: 100
