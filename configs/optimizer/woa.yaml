name: woa
_target_: woa
spiral: 1.0  # b
