# BigDL's ResNet-50 recipe, after Goyal et al. (2017). Set data.source.
name: imagenet-sgd-large-batch
data:
  preprocessing: {size: 224, crop_share: 0.875}
  augmentation: {random_resized_crop: true, flip: true, color_jitter: 0.4}
model:
  name: resnet50
  shortcut: B
  zero_init_residual: true
optimizer:
  name: sgd
  rate:
    peak: 3.2
    warmup_from: 0.1
    warmup_share: 0.0555556 # 5 of 90 epochs
    power: 0
    drop_at_shares: [0.3333333, 0.6666667, 0.8888889] # after 30, 60 and 80
  momentum: 0.9
  dampening: 0
  nesterov: true
  weight_decay: 0.0001
train:
  epochs: 90
  batch_size: 8192
  micro_batch: 32
  sync_batch_norm: true
  label_smoothing: 0
checkpoint:
  each_epoch: true
  keep: 128 # all of them, at 200 MB each
  score_each_epoch: true
