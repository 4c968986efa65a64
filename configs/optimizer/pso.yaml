name: pso
_target_: pso
inertia_start: 0.9
inertia_end: 0.2
cognitive: 2.0
social: 2.0
max_speed: 0.2  # a share of the box's width
