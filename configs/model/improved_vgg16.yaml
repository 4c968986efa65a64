defaults:
  - vgg16
  - _self_

name: improved_vgg16
kernels: [5, 5, 3, 3, 3]
dense: [1024, 256]
