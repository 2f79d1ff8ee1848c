# ResNet-20 with Muon inside THOR's whitening, for about 80% on CIFAR-10 in a short run. Set data.source.
name: cifar10-thor
data:
  preprocessing:
    size: 32
    crop_share: 1
    mean: [0.491, 0.482, 0.447]
    std: [0.247, 0.243, 0.262]
  augmentation: {shift: 2, flip: true}
model:
  name: resnet20
optimizer:
  name: thor_muon
  rate: {peak: 0.4, warmup_share: 0.02}
  momentum: 0.8
  nesterov: true
  weight_decay: 0.0005
  thor: # for optimizer.name: thor, which needs about a fifth more epochs
    damping: {initial: 0.3}
    block_size: 576
    interval: 15
    interval_growth: 1.03
    invert_above: 0
    running_average: 0.7
    factor_patches: 4096
    relative_damping: [0.1, 0.3]
    trust_ratio: 0.06
train:
  epochs: 1.7
  batch_size: 128
  label_smoothing: 0.1
checkpoint:
  every_steps: 200
