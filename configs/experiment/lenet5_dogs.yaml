# @package _global_
# Mao and Liu (2023): their LeNet-5 baseline, here tuned too.
#   python -m fer_lab.run experiment=lenet5_dogs [data=dog_emotion]
defaults:
  - override /data: drawn_dogs
  - override /model: lenet5
  - override /optimizer: iwoa
  - override /tuning: published

experiment: lenet5_dogs
crop:
  human_detector: viola_jones  # under crop=auto
