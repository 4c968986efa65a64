defaults:
  - override /crop@_global_.crop: viola_jones

name: ckplus48
_target_: ckplus48
root: null  # $FER_LAB_DATA/ckplus48
