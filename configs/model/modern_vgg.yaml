# The slim VGG with the options that its paper lacks. It suits large sets of small faces.
name: modern_vgg
_target_: slim_vgg

params: {learning_rate: 0.002, decay: 1.0, keep_probability: 0.7, l2: 0.1, batch_size: 128}
space:
  learning_rate: {kind: log, low: 0.0007, high: 0.008}
  keep_probability: {kind: linear, low: 0.6, high: 0.95}
  l2: {kind: log, low: 0.02, high: 0.5}  # AdamW's weight decay

batch_norm: true
optimizer: adamw
schedule: cosine
label_smoothing: 0.1
test_views: turns
width: ${.scales.${scale}.width}
epochs: ${.scales.${scale}.epochs}
epoch_images: ${.scales.${scale}.epoch_images}
epoch_copies: 1
cpu_kernels: true  # false trains with Keras's own layers
scales:
  note: the network is narrower and training shorter
  smoke: {width: 0.125, epochs: 2, epoch_images: 128}
  quick: {width: 0.25, epochs: 30, epoch_images: 2800, budget: 8}
  paper: {width: 1.0, epochs: 60, epoch_images: null, budget: 24, population: 6}
