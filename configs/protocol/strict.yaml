# @package _global_
# Split groups first; augment the training split alone.
protocol: strict
