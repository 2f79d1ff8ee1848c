# The best of a few pretrained networks, fine-tuned with THOR on your own photos. Set data.source.
name: finetune
data:
  validation_share: 0.2
  preprocessing: {size: auto, fit: auto, crop_share: auto}
  augmentation: {flip: auto}
model:
  name: auto
optimizer:
  name: thor
  rate: {peak: auto, warmup_share: 0.1}
  momentum: 0.8
  nesterov: true
  weight_decay: 0.0001
  thor:
    damping: {initial: 2}
    block_size: 64
    interval: auto
    invert_above: 0
    running_average: 0.5
    factor_patches: 2048
    relative_damping: [0.02, 3]
    trust_ratio: auto
train:
  candidates: ["hf:timm/convnext_tiny.in12k_ft_in1k", "hf:facebook/dinov2-small"]
  start_from: auto
  pretrained: auto # for the first night of start_from: champion
  new_head: auto
  fit_head: auto
  frozen_stages: auto
  epochs: auto
  batch_size: auto
  balanced_loss: auto
promotion:
  metric: auto
checkpoint:
  every_steps: 200
