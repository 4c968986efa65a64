name: gwo
_target_: gwo
a_start: 2.0
