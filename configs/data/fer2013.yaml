defaults:
  - override /crop@_global_.crop: viola_jones

name: fer2013
_target_: fer2013
root: null  # $FER_LAB_DATA/fer2013: fer2013.csv, or train/<class> and test/<class>
