defaults:
  - override /crop@_global_.crop: viola_jones

name: cmu_faces
_target_: cmu_faces
root: null  # $FER_LAB_DATA/cmu_faces
min_face_fraction: 0.4  # half of its faces are in profile, which the frontal cascade misses
