# Eight settings each for three gates, on the demo suite unless suite= is given.
gate: [mlp, knn, density]
seed: [0, 1]
end_to_end: false
train:
  epochs: 10
sweep:
  trials: 8
