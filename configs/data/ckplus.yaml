defaults:
  - override /crop@_global_.crop: viola_jones

name: ckplus
_target_: ckplus
root: null  # $FER_LAB_DATA/ckplus
frames: 1  # from the end of each labelled sequence
neutral: false  # true adds the first frame of each, as neutral
