# @package _global_
# Wu (2021): the improved VGG16, untuned. The paper reports 89.66% on CK+.
#   python -m fer_lab.run experiment=improved_vgg16_faces [data=ckplus48]
defaults:
  - override /data: drawn_faces
  - override /model: improved_vgg16
  - override /optimizer: none
  - override /tuning: published

experiment: improved_vgg16_faces
crop:
  human_detector: viola_jones  # under crop=auto
