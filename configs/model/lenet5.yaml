name: lenet5
_target_: lenet5

params: {learning_rate: 0.001, keep_probability: 1.0, l2: 0.0, batch_size: 32}
space:
  learning_rate: {kind: log, low: 0.0002, high: 0.03}
  keep_probability: {kind: linear, low: 0.5, high: 1.0}
  l2: {kind: log, low: 0.000001, high: 0.01}

width: 1.0
epochs: ${.scales.${scale}.epochs}
epoch_images: ${.scales.${scale}.epoch_images}
epoch_copies: null
cpu_kernels: true  # false trains with Keras's own layers
scales:
  note: training is shorter
  smoke: {epochs: 2, epoch_images: 128}
  quick: {epochs: 14, epoch_images: 2800}
  paper: {epochs: 200, epoch_images: null}
