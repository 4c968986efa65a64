defaults:
  - override /crop@_global_.crop: viola_jones

name: raf_db
_target_: raf_db
root: null  # $FER_LAB_DATA/raf_db
