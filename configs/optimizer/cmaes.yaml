name: cmaes
_target_: cmaes
sigma: 0.25  # a share of the box's width
