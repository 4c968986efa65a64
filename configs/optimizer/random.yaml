name: random
_target_: random
