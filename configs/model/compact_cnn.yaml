name: compact_cnn
_target_: compact_cnn

params:
  width: ${..scales.${scale}.width}  # filters in the first stage; the second has twice as many
  stem_depth: 2  # convolutions before the first pooling
  depth: ${..scales.${scale}.depth}  # residual convolutions in each stage
  learning_rate: ${..scales.${scale}.learning_rate}
  momentum: 0.85
  weight_decay: ${..scales.${scale}.weight_decay}  # summed over all steps
  label_smoothing: 0.1
  augment_strength: ${..scales.${scale}.augment_strength}  # multiplies the limits in `augment`
space:
  width: {kind: categorical, choices: "${...scales.${scale}.widths}"}
  stem_depth: {kind: categorical, choices: [2, 1]}
  learning_rate: {kind: log, low: 0.03, high: 0.2}
  momentum: {kind: linear, low: 0.7, high: 0.95}
  weight_decay: {kind: log, low: 0.4, high: 16}
  label_smoothing: {kind: linear, low: 0.0, high: 0.3}
  augment_strength: {kind: linear, low: 0.2, high: 2.0}
portfolio:  # the first candidates of a search, from `scripts/benchmark.py search --portfolio`
  - {}
  - {width: 48, stem_depth: 1, learning_rate: 0.123, momentum: 0.78, weight_decay: 6.16, label_smoothing: 0.174, augment_strength: 1.77}
  - {width: 24, stem_depth: 1, learning_rate: 0.0684, momentum: 0.723, weight_decay: 5.06, label_smoothing: 0.0404, augment_strength: 1.16}
  - {width: 32, stem_depth: 2, learning_rate: 0.0821, momentum: 0.795, weight_decay: 2.45, label_smoothing: 0.00375, augment_strength: 0.71}
  - {width: 32, stem_depth: 2, learning_rate: 0.151, momentum: 0.712, weight_decay: 9.54, label_smoothing: 0.286, augment_strength: 0.315}
  - {width: 32, stem_depth: 1, learning_rate: 0.169, momentum: 0.769, weight_decay: 1.26, label_smoothing: 0.105, augment_strength: 1.92}

size: 48
colour: true
margin: 0.3  # enlarges a detected box, which otherwise cuts off a dog's open mouth
batch_size: ${.scales.${scale}.batch_size}
test_views: ${.scales.${scale}.test_views}  # centre, flip or turns

# An epoch is one pass over the training split at reference_width, and longer for faster networks.
epochs: ${.scales.${scale}.epochs}
reference_width: ${.scales.${scale}.width}
min_epoch_images: 800
# A set that is quick to learn may ask for shorter epochs.
epoch_images: ${oc.select:data.scales.${scale}.epoch_images,${.scales.${scale}.epoch_images}}
epoch_copies: 1
cpu_kernels: true  # false trains with Keras's own layers

scales:
  published: false  # so no report compares the sizes with those of `paper`
  smoke:
    widths: [8, 16]
    width: 16
    depth: 1
    learning_rate: 0.06
    weight_decay: 0.5
    augment_strength: 0.7
    epochs: 2
    epoch_images: 128
    batch_size: 16
    test_views: flip
  quick:
    widths: [24, 32, 48]
    width: 48
    depth: 1
    learning_rate: 0.06
    weight_decay: 2.5
    augment_strength: 0.7
    epochs: 10
    epoch_images: null
    batch_size: 64
    test_views: flip
    budget: 30
    population: 6
  paper:
    widths: [96, 128]
    width: 128
    depth: 2
    learning_rate: 0.04
    weight_decay: 8.0
    augment_strength: 1.6
    epochs: 40
    epoch_images: null
    batch_size: 128
    test_views: turns
    budget: 60
    population: 10
