# Small, so that the time goes into recovering and not into training.
data:
  source: builtin:digits
  preprocessing: {size: 8, crop_share: 1}
  augmentation: {shift: 1}
model: {name: resnet20, zero_init_residual: true}
optimizer:
  rate: {peak: 0.02}
  thor: {interval: 7, running_average: 0.5}
train:
  batch_size: 32
  loss_scale: {initial: 128, dynamic: true, growth_steps: 200}
cluster: {device: CPU, hang_seconds: 10, start_seconds: 60}
checkpoint: {every_steps: 10}
