name: slim_vgg
_target_: slim_vgg

params:  # the untuned defaults; the paper's own are lost
  learning_rate: 0.05
  decay: 0.95
  keep_probability: 0.5
  l2: 0.001
  batch_size: 32
space:
  learning_rate: {kind: log, low: 0.01, high: 0.8}
  decay: {kind: linear, low: 0.89, high: 0.99}
  keep_probability: {kind: linear, low: 0.5, high: 0.95}
  l2: {kind: log, low: 0.0005, high: 0.01}

width: ${.scales.${scale}.width}
epochs: ${.scales.${scale}.epochs}
decay_steps: 10
max_decays: ${.scales.${scale}.max_decays}  # stretches decay_steps to fit
# A set that is quick to learn may ask for shorter epochs.
epoch_images: ${oc.select:data.scales.${scale}.epoch_images,${.scales.${scale}.epoch_images}}
epoch_copies: null
cpu_kernels: true  # false trains with Keras's own layers

# Options that the paper lacks. model=modern_vgg turns them all on.
batch_norm: false
optimizer: sgd  # or adamw
schedule: exponential  # or cosine
label_smoothing: 0.0
test_views: centre  # or flip, turns

scales:
  note: the network is narrower, training shorter and the decay stretched
  smoke: {width: 0.125, epochs: 2, max_decays: 40, epoch_images: 64}
  quick: {width: 0.25, epochs: 14, max_decays: 40, epoch_images: 5600}
  paper: {width: 1.0, epochs: 200, max_decays: null, epoch_images: null}
