# @package _global_
# Hassen et al. (2022): eBagging on 21 features of the face, eyes and mouth.
#   python -m fer_lab.run experiment=ebagging_faces [data=folder data.root=smiles]
# Times and scores are in docs/results.md.
defaults:
  - override /data: drawn_faces
  - override /crop: viola_jones
  - override /model: ebagging
  - override /optimizer: tpe
  - override /tuning: published

experiment: ebagging_faces
