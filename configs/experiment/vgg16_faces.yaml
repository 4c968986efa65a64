# @package _global_
# Wu (2021): the VGG16 baseline, untuned. The paper reports 84.03% on CK+.
#   python -m fer_lab.run experiment=vgg16_faces [data=ckplus48]
defaults:
  - override /data: drawn_faces
  - override /model: vgg16
  - override /optimizer: none
  - override /tuning: published

experiment: vgg16_faces
crop:
  human_detector: viola_jones  # under crop=auto
