name: ngo
_target_: ngo
radius: 0.02  # of the chase, at the start
