defaults:
  - override /crop@_global_.crop: viola_jones

name: drawn_faces
_target_: drawn_faces
people: ${.scales.${scale}.people}  # each is drawn in seven expressions
seed: 0
scales:
  smoke: {people: 15}
  quick: {people: 120}
  paper: {people: 154}  # as many as FERC had
