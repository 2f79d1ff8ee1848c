# Wide&Deep for a table whose label is a class or a number. Set data.source.
name: wide-deep
model:
  name: wide_deep
  wide_deep: {rows: 200000, width: 16, hidden: [256, 128]}
optimizer:
  name: lazy_adam
  routes: {wide.*: ftrl}
  rate: {peak: auto, power: auto}
  peaks: {ftrl: 0.05}
  ftrl: {l1: 1e-8, l2: 1e-8, initial_accumulator: 1}
  weight_decay: 0
train:
  epochs: auto
  batch_size: auto
  label_smoothing: 0
