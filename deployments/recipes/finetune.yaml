# A pretrained ResNet, fine-tuned with THOR on your own photos. Set data.source.
name: finetune
data:
  validation_share: 0.2
  preprocessing: {size: auto, fit: auto, crop_share: auto}
  augmentation: {flip: true}
model:
  name: auto
optimizer:
  name: thor
  rate: {peak: 0.1, warmup_share: 0.1}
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
  start_from: hf:timm/resnet18.a1_in1k
  pretrained: hf:timm/resnet18.a1_in1k # for the first night of start_from: champion
  new_head: auto
  frozen_stages: 2
  epochs: auto
  batch_size: auto
  balanced_loss: logits
  label_smoothing: 0.1
promotion:
  metric: macro_recall
checkpoint:
  every_steps: 200
