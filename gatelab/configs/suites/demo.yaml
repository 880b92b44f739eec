description: Five pairs of MNIST digits, and scikit-learn's digits; no download
split: resplit
encoder: pixels
experts:
  mnist_0_1: {dataset: mnist_5k, classes: [0, 1]}
  mnist_2_3: {dataset: mnist_5k, classes: [2, 3]}
  mnist_4_5: {dataset: mnist_5k, classes: [4, 5]}
  mnist_6_7: {dataset: mnist_5k, classes: [6, 7]}
  mnist_8_9: {dataset: mnist_5k, classes: [8, 9]}
  digits: {dataset: digits}
