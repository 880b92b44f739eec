# Network of Experts' own schedules. Their iterations are given here as epochs of the full training split.
every:
  batch_norm: false
  generalist: {bias_lr: 2}
  train: {bias_lr: 2}

alexnet_c100:
  base_epochs: 140
  update_every: 1
  update_samples: 20000
  generalist: {epochs: 120, batch_size: 100, lr: 0.001, weight_decay: 0.004, dense_decay: 250}
  train: {epochs: 140, batch_size: 100, lr: 0.001, weight_decay: 0.004, dense_decay: 250, drops: [0.857, 0.929]}

alexnet_quick:
  base_epochs: 10
  update_every: 2
  generalist: {epochs: 8, batch_size: 100, lr: 0.001, weight_decay: 0.004}
  train: {epochs: 10, batch_size: 100, lr: 0.001, weight_decay: 0.004, drops: [0.8], mirror: false}

vgg11:
  base_epochs: 358
  images: {pad: 4, padding: mean}
  generalist: {epochs: 154, lr: 0.01, weight_decay: 0.0005}
  train: {epochs: 358, lr: 0.01, weight_decay: 0.0005, drops: [0.857, 0.929]}

nin:
  base_epochs: 256
  update_every: 1.28
  images: {crop: 26}
  generalist: {epochs: 237, lr: 0.01, weight_decay: 0.0001}
  train: {epochs: 256, lr: 0.01, weight_decay: 0.001, drops: [0.49, 0.6, 0.65]}

resnet56:
  base_epochs: 261
  update_samples: 25600
  images: {crop: 28}
  generalist: {epochs: 64, lr: 0.01, weight_decay: 0.0001, bias_lr: 1}
  train: {epochs: 261, batch_size: 256, lr: 0.1, weight_decay: 0.0001, drops: [0.294, 0.441], bias_lr: 1}

# The authors published no schedule for ImageNet. This is Caffe's for AlexNet, and its first step for the generalist.
alexnet:
  base_epochs: 90
  update_samples: 100000
  images: {size: 256, crop: 227}
  generalist: {epochs: 20, batch_size: 256, lr: 0.01, weight_decay: 0.0005}
  train: {epochs: 90, batch_size: 256, lr: 0.01, weight_decay: 0.0005, drops: [0.222, 0.444, 0.667, 0.889]}
