# @package _global_
# Mao and Liu (2023): their HOG-SVM baseline, here tuned too.
#   python -m fer_lab.run experiment=hog_svm_dogs [data=dog_emotion]
defaults:
  - override /data: drawn_dogs
  - override /model: hog_svm
  - override /optimizer: iwoa
  - override /tuning: published

experiment: hog_svm_dogs
crop:
  human_detector: viola_jones  # under crop=auto
