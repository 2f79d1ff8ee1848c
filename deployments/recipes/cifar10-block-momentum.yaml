# CNTK's CIFAR-10 recipe, with ranks that train alone for a block. Set data.source.
# The warm-up and Nesterov's momentum are ours. For ResNet-110, set model.name.
name: cifar10-block-momentum
data:
  preprocessing:
    size: 32
    crop_share: 1
    mean: [0.491, 0.482, 0.447]
    std: [0.247, 0.243, 0.262]
  augmentation: {shift: 4, flip: true}
model:
  name: resnet20
optimizer:
  name: sgd
  rate: {peak: 0.1, warmup_share: 0.1, power: 0, drop_at_shares: [0.5, 0.75]}
  momentum: 0.9
  nesterov: true
  weight_decay: 0.0001
train:
  epochs: 160
  batch_size: 128
  label_smoothing: 0
exchange:
  name: block_momentum
  block_samples: 1280 # CNTK's default, 120,000, is more than two epochs here
  block_momentum: 0.2
  block_rate: 0.5 # 1/ranks, so that a block averages the ranks' progress
  reset_momentum: false
cluster:
  ranks: 2
