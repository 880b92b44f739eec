description: Fashion-MNIST's 10,000 test images as five pairs of classes
split: resplit
encoder: pixels
experts:
  top_trouser: {dataset: fashion_mnist, rows: test, classes: [T-shirt/top, Trouser]}
  pullover_dress: {dataset: fashion_mnist, rows: test, classes: [Pullover, Dress]}
  coat_sandal: {dataset: fashion_mnist, rows: test, classes: [Coat, Sandal]}
  shirt_sneaker: {dataset: fashion_mnist, rows: test, classes: [Shirt, Sneaker]}
  bag_boot: {dataset: fashion_mnist, rows: test, classes: [Bag, Ankle boot]}
