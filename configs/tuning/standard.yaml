# @package _global_
search:
  folds: null  # inner folds that score each trial; null takes 5 if trials are cheap, and else 1
  keep_defaults: true  # unless a candidate beats them on validation by more than chance
  ensemble_size: null  # the most trials averaged in the saved model; null is 8, or 1 with a subset
  initial_points: null  # as in [{learning_rate: 0.1}]; null is the model's portfolio
  stop_on_collapse: true  # ends a network's trial once its outputs ignore the input
