defaults:
  - override /crop@_global_.crop: viola_jones

name: oulu_casia
_target_: oulu_casia
root: null  # $FER_LAB_DATA/oulu_casia
camera: VL  # or NI
light: Strong  # or Weak, Dark
frames: 1  # from the end of each sequence
