defaults:
  - override /crop@_global_.crop: viola_jones

name: ferplus
_target_: ferplus
root: null  # $FER_LAB_DATA/fer2013: fer2013.csv and fer2013new.csv
