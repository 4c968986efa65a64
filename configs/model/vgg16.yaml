name: vgg16
_target_: vgg16

params:
  learning_rate: 0.01
  momentum: ${..scales.${scale}.momentum}
  weight_decay: 0.0001
  keep_probability: 0.5
  batch_size: ${..scales.${scale}.batch_size}
space:
  learning_rate: {kind: log, low: 0.002, high: 0.1}
  weight_decay: {kind: log, low: 0.00001, high: 0.003}
  keep_probability: {kind: linear, low: 0.5, high: 0.95}

kernels: [3, 3, 3, 3, 3]  # of each stage
dense: [4096, 4096]  # times `width`
test_views: ten_crop  # or centre
width: ${.scales.${scale}.width}
size: ${.scales.${scale}.size}  # cut at random to seven eighths of it
epochs: ${.scales.${scale}.epochs}
epoch_images: ${.scales.${scale}.epoch_images}
epoch_copies: ${.scales.${scale}.epoch_copies}
cpu_kernels: true  # false trains with Keras's own layers
scales:
  note: the network is narrower, its pictures and batches smaller, and training shorter
  smoke:
    {width: 0.0625, size: 55, epochs: 2, epoch_images: 64, epoch_copies: null,
     batch_size: 32, momentum: 0.9}
  quick:
    {width: 0.125, size: 55, epochs: 12, epoch_images: 2000, epoch_copies: null,
     batch_size: 32, momentum: 0.9, budget: 8}
  paper:
    {width: 1.0, size: 128, epochs: 100, epoch_images: null, epoch_copies: 1,
     batch_size: 500, momentum: 0.99}
