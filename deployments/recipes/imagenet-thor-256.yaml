# ResNet-50 with THOR on 256 Ascend devices, 32 images each. Set data.source, a shared store, and
# cluster.nodes. OURS marks what is our extrapolation from imagenet-thor: it is not published, and
# has not been run.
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
  rate:
    peak: 0.25 # OURS: 0.045 times the root of the 32-fold batch
    warmup_share: 0.05 # OURS
    power: 6
    zero_at_epoch: 70
    halve_at_epochs: [39, 40]
  momentum: 0.9
  weight_decay: 0.0005
  thor:
    damping: {initial: 0.03, decay: 0.87, decay_epochs: 10}
    block_size: 128
    interval: 78 # OURS: twice an epoch
    invert_above: 0
    average: factors # OURS: the ranks share out the inversions
train:
  epochs: 45
  batch_size: 8192 # OURS
  label_smoothing: 0.1
  precision: float16
  float32_batch_norm: false
  share_statistics: false
  loss_scale: {initial: 128, dynamic: true} # OURS: dynamic
cluster:
  device: Ascend
  ranks: 256
  sink_data: true # OURS: a batch to a call
  gradient_fusion: {split: [107]}
  second_order_fusion: {split: [27]}
checkpoint:
  every_steps: 780 # OURS: five epochs
