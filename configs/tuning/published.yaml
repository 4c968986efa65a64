# @package _global_
# As the papers tune: a random start, and one winner by its score on the validation split.
search:
  folds: 1
  keep_defaults: false
  ensemble_size: 1
  initial_points: []
  stop_on_collapse: false
