name: iwoa
_target_: iwoa
nonlinear_factor: true  # Eq. 13
adaptive_weight: true  # Eqs. 14 to 16
mutation: true  # Eq. 17
mu: 0.5
phi: 1.5707963267948966
spiral: 1.0
