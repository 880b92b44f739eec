# ExpertMatcher's two gates, tuned alike, over wider spaces than their own.
gate: [autoencoder, mlp]
seed: [0, 1, 2]
sweep:
  trials: 24
  space:
    autoencoder:
      hidden: {low: 8, high: 512, log: true}
      train.lr: {low: 1.0e-4, high: 1.0e-1, log: true}
      train.batch_size: [32, 64, 128]
    mlp:
      hidden: [[64], [128], [256, 128], [512, 256]]
      train.lr: {low: 1.0e-4, high: 1.0e-1, log: true}
      train.batch_size: [32, 64, 128]
