# Batch norm and one cycle, for any architecture. Every predictor gets the same number of epochs in all.
every:
  mixed_precision: true
  update_every: 0.25
  update_samples: 5000
  images: {pad: 2}
  generalist: {epochs: 4, lr: 0.1, weight_decay: 0.001, one_cycle: true, label_smoothing: 0.1}
  train: {epochs: 12, lr: 0.1, weight_decay: 0.0003, one_cycle: true, label_smoothing: 0.1}

vgg11: &deep
  images: {pad: 4, cutout: 8}
  generalist: {epochs: 6, batch_size: 512, lr: 0.4, weight_decay: 0.0005}
  train: {epochs: 54, batch_size: 512, lr: 0.4, weight_decay: 0.0005, label_smoothing: 0.2}
nin: *deep
resnet56: *deep
resnet9: *deep

alexnet:
  update_samples: 100000
  images: {size: 256, crop: 227, pad: 0}
  generalist: {batch_size: 512, lr: 0.2, weight_decay: 0.0001}
  train: {epochs: 36, batch_size: 512, lr: 0.2, weight_decay: 0.0001}
