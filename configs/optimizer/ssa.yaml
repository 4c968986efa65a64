name: ssa
_target_: ssa
reach: 2.0  # c1 = reach * exp(-(narrowing * t/T)^2)
narrowing: 4.0
