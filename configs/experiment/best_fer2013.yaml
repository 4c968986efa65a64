# @package _global_
# The slim VGG for FER2013 or FERPlus, trained in today's way. See also compact_cnn_fer2013.
#   python -m fer_lab.run experiment=best_fer2013 [data=ferplus] [scale=paper executor.gpus=1]
# Times and scores are in docs/results.md.
defaults:
  - override /data: fer2013
  - override /model: modern_vgg
  - override /optimizer: tpe

experiment: best_fer2013
search:
  metric: accuracy  # as the published figures are, although the classes are imbalanced
