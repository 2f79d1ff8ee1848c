# imagenet-thor on the 8 Ascend devices of one machine. Set data.source.
# OURS marks what is our extrapolation: it is not published, and has not been run.
name: imagenet-thor
seed: 1
data:
  preprocessing: {size: 224, crop_share: 0.875}
  augmentation: {random_resized_crop: true, flip: true}
  decoder: turbo
model:
  name: resnet50
  outputs: 1001
  initialization: kaiming
  zero_init_residual: true
  batch_norm_epsilon: 0.0001
  head_bias: false
optimizer:
  name: thor
  rate: {peak: 0.045, power: 6, zero_at_epoch: 70, halve_at_epochs: [39, 40]}
  momentum: 0.9
  weight_decay: 0.0005
  thor:
    damping: {initial: 0.03, decay: 0.87, decay_epochs: 10}
    block_size: 128
    interval: 834
    invert_above: 0
    freeze_below: 0
    average: inverses
train:
  epochs: 45
  batch_size: 256
  label_smoothing: 0.1
  precision: float16
  float32_batch_norm: false
  share_statistics: false
  loss_scale: {initial: 128}
cluster:
  device: Ascend
  ranks: 8
  sink_data: true # OURS: a batch to a call
  gradient_fusion: {split: [107]}
  second_order_fusion: {split: [27]}
checkpoint:
  every_steps: 5004
