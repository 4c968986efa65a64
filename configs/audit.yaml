defaults:
  - _self_
  - crop: auto
  - data: folder

data:
  classes: null
  rename: null
  limit: null
scale: quick  # the size of a drawn set
out: results/audit
workers: null  # one per core
cache: null  # $FER_LAB_DATA/cache

hydra:
  help:
    template: |
      Find the copies, leaks, shortcuts and unusable images in a set.

        python -m fer_lab.audit data=folder data.root=my_dogs out=results/audit

      data and crop take what they take in fer_lab.run. Change any of these with key=value:

      $CONFIG
