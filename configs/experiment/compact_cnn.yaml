# @package _global_
# A fast network for your own photos, with no pretrained weights.
#   python -m fer_lab.run experiment=compact_cnn data.root=my_dogs
# Times and scores are in docs/results.md.
defaults:
  - override /data: folder
  - override /model: compact_cnn
  - override /optimizer: bayes

experiment: compact_cnn
