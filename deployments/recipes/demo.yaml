# ResNet-50 with THOR on two ranks, on the handwritten digits that come with scikit-learn.
name: demo
data:
  source: builtin:digits
  preprocessing:
    size: 32
    crop_share: 1
    mean: [0.3, 0.3, 0.3]
    std: [0.33, 0.33, 0.33]
model:
  name: resnet50
  zero_init_residual: true
optimizer:
  name: thor
  rate: {peak: 0.06, warmup_share: 0.1}
  momentum: 0.7
  weight_decay: 0.0005
  thor:
    damping: {initial: 1}
    interval: 4
    interval_growth: 2
    invert_above: 0
    kl_clip: 0.02
train:
  epochs: 3
  batch_size: 64
cluster:
  ranks: 2
checkpoint:
  every_steps: 40
