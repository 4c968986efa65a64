# @package _global_
# Mao and Liu (2023): IWOA tunes a slim VGG on dog faces.
#   python -m fer_lab.run experiment=iwoa_cnn_dogs [data=folder data.root=my_dogs]
# Times and scores on drawn and real dogs are in docs/results.md.
defaults:
  - override /data: drawn_dogs
  - override /model: slim_vgg
  - override /optimizer: iwoa
  - override /tuning: published

experiment: iwoa_cnn_dogs
crop:
  human_detector: viola_jones  # under crop=auto
