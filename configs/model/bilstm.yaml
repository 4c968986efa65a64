name: bilstm
_target_: bilstm

params:  # the paper's, bar layers and units
  layers: 1
  units: 64
  batch_size: 15
  learning_rate: 0.001
  epoch_share: 1.0  # of `epochs`
  beta_1: 0.99
  beta_2: 0.999
space:
  layers: {kind: integer, low: 1, high: 2}
  units: {kind: categorical, choices: "${...scales.${scale}.units}"}
  batch_size: {kind: categorical, choices: [32, 64, 128]}
  learning_rate: {kind: log, low: 0.0005, high: 0.02}
  epoch_share: {kind: linear, low: 0.4, high: 1.0}
  beta_1: {kind: linear, low: 0.8, high: 0.99}
  beta_2: {kind: linear, low: 0.98, high: 0.9999}

test_views: turns  # or flip, centre
epochs: ${.scales.${scale}.epochs}
epoch_images: ${.scales.${scale}.epoch_images}
epoch_copies: ${.scales.${scale}.epoch_copies}
cpu_kernels: true  # false trains with Keras's own layers
scales:
  note: training is shorter
  smoke: {epochs: 2, epoch_images: 64, epoch_copies: null, units: [8]}
  quick: {epochs: 12, epoch_images: 2800, epoch_copies: null, units: [32, 64, 96]}
  paper: {epochs: 300, epoch_images: null, epoch_copies: 1, units: [64, 128, 256]}
