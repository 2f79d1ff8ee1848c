# ResNet-20 with momentum SGD, for about 80% on CIFAR-10 in a short run. Set data.source.
name: cifar10-sgd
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
  name: sgd
  rate: {peak: 0.2, warmup_share: 0.15}
  momentum: 0.9
  nesterov: true
  weight_decay: 0.0005
train:
  epochs: 4
  batch_size: 128
  label_smoothing: 0.1
checkpoint:
  every_steps: 200
