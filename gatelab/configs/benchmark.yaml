# `gatelab reproduce benchmark` runs these parts, each a study of its own.
# Beside the gates' defaults stand `density` without labels and `mlp` trained on classes, and every suite runs
# under two encoders, so that neither the labels' gain nor the encoder's is taken for the gate's.
every_gate:
  suite: [demo, expertmatcher, glyphs, split_mnist, split_fashion, biased_mnist, expert_gate]
  encoder: [pixels, random_conv]
  gates: &variants
    density: {labels: [true, false]}
    mlp: {target: [expert, class]}
  end_to_end: false

text:
  suite: clinc150
  encoder: [ngrams, "text:sentence-transformers/all-MiniLM-L6-v2"]
  gates: *variants
  end_to_end: false

cifar100:
  suite: cifar100
  encoder: [pixels, random_conv]
  partition: random
  gates: *variants
  end_to_end: false

samples:
  suite: {name: split_mnist, train_samples: [10, 30, 100, 300, 1000]}
  end_to_end: false

tuned:
  suite: split_mnist
  sweep: {trials: 8}
  end_to_end: false
