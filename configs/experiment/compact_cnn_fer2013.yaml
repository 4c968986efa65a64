# @package _global_
# A wider compact CNN for FER2013, trained longer on stronger augmentation.
#   python -m fer_lab.run experiment=compact_cnn_fer2013
# Times and scores are in docs/results.md.
defaults:
  - override /data: fer2013
  - override /model: compact_cnn
  - override /optimizer: bayes

experiment: compact_cnn_fer2013
model:
  colour: false
  params: {augment_strength: 2.0, weight_decay: 8.0}
  space:
    stem_depth: null
    depth: {kind: categorical, choices: [1, 2]}
    weight_decay: {kind: log, low: 3.0, high: 16.0}
    augment_strength: {kind: linear, low: 1.0, high: 3.0}
  portfolio:
    - {width: 64}
    - {depth: 2, augment_strength: 2.4, weight_decay: 10.0}
  scales:
    quick: {widths: [48, 64], epochs: 68, test_views: turns}
search:
  metric: accuracy  # as the published figures are, although the classes are imbalanced
  baselines: false
  timeout: 600  # on a CPU, one trial for each worker
