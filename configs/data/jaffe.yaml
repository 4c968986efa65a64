defaults:
  - override /crop@_global_.crop: viola_jones

name: jaffe
_target_: jaffe
root: null  # $FER_LAB_DATA/jaffe
