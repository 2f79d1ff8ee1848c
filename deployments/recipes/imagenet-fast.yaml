# What we expect to be soonest to 75.9% on 8 Ascend devices. Set data.source.
# All of it is OURS: it is not published, and has not been run on ImageNet.
name: imagenet-fast
seed: 1
data:
  preprocessing: {size: 224, crop_share: 0.875}
  augmentation: {random_resized_crop: true, flip: true, earlier_sizes: [128, 160, 192]}
  decoder: turbo
  stored_side: 256
model:
  name: resnet50
  initialization: kaiming
  zero_init_residual: true
optimizer:
  name: thor_muon
  rate: {peak: 0.1, warmup_share: 0.02} # a quarter of cifar10-thor's, for a run 60 times as long
  momentum: 0.9
  nesterov: true
  weight_decay: 0.0001
  muon: {block_size: 128}
train:
  epochs: 32
  batch_size: 1024
  label_smoothing: 0.1
  precision: float16
  float32_batch_norm: false
  share_statistics: false
  loss_scale: {initial: 128, dynamic: true}
cluster:
  device: Ascend
  ranks: 8
checkpoint:
  every_steps: 1251
