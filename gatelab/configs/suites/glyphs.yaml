description: Five sets of small grey images that look alike
split: resplit
encoder: pixels
experts:
  mnist: {dataset: mnist, rows: test}
  usps: {dataset: usps}
  kmnist: {dataset: kmnist, rows: test}
  notmnist: {dataset: notmnist, rows: test}
  fashion_mnist: {dataset: fashion_mnist, rows: test}
