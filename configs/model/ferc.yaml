name: ferc
_target_: ferc

params:
  background_layers: 4
  background_filters: 4
  vector_layers: 4
  vector_filters: 4
  learning_rate: 0.005
  keep_probability: 0.9
space:
  background_layers: {kind: integer, low: 1, high: 8}
  background_filters: {kind: integer, low: 1, high: 8}
  vector_layers: {kind: integer, low: 1, high: 8}
  vector_filters: {kind: integer, low: 1, high: 8}
  learning_rate: {kind: log, low: 0.001, high: 0.02}

epochs: ${.scales.${scale}.epochs}  # of each of its three networks
epoch_images: ${.scales.${scale}.epoch_images}
enlarge_to: ${.scales.${scale}.enlarge_to}  # training rows that augmented copies fill up to
cpu_kernels: true  # false trains with Keras's own layers
scales:
  note: training is shorter
  smoke: {epochs: 2, epoch_images: 64, enlarge_to: 0, budget: 2}
  quick: {epochs: 12, epoch_images: 1600, enlarge_to: 4000, budget: 8}
  paper: {epochs: 100, epoch_images: 7000, enlarge_to: 20000}
