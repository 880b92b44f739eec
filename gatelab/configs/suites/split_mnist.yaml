description: MNIST's 10,000 test images as five pairs of digits
split: resplit
encoder: pixels
experts:
  mnist_0_1: {dataset: mnist, rows: test, classes: [0, 1]}
  mnist_2_3: {dataset: mnist, rows: test, classes: [2, 3]}
  mnist_4_5: {dataset: mnist, rows: test, classes: [4, 5]}
  mnist_6_7: {dataset: mnist, rows: test, classes: [6, 7]}
  mnist_8_9: {dataset: mnist, rows: test, classes: [8, 9]}
