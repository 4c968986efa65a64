# @package _global_
# Mehendale (2020): FERC, with the paper's four layers of four filters. optimizer=tpe searches those.
#   python -m fer_lab.run experiment=ferc_faces [data=folder data.root=smiles]
# Times and scores are in docs/results.md.
defaults:
  - override /data: drawn_faces
  - override /crop: viola_jones
  - override /model: ferc
  - override /optimizer: none
  - override /tuning: published

experiment: ferc_faces
