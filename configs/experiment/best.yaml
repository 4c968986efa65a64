# @package _global_
# The most accurate model for your own photos: a tuned head on a frozen DINOv2.
#   python -m fer_lab.run experiment=best data.root=my_dogs [refit_all=true]
# Times and scores are in docs/results.md.
defaults:
  - override /data: folder
  - override /model: pretrained
  - override /optimizer: tpe

experiment: best
