# @package _global_
# Mao and Liu (2023), Fig. 11: optimizers on test functions, here also with the optimum moved.
#   python -m fer_lab.run experiment=benchmark_functions [optimizer=mine]
# The time it takes and what it finds are in docs/results.md.
defaults:
  - override /optimizer: iwoa

experiment: benchmark_functions
benchmark:
  optimizers: [iwoa, woa, ngo, pso, gwo, ssa, random]  # the one in `optimizer` joins them
  suites: [published, moved, bbob]
  functions: ${.scales.${scale}.functions}
  dimensions: ${.scales.${scale}.dimensions}
  population: ${.scales.${scale}.population}
  iterations: ${.scales.${scale}.iterations}
  seeds: ${.scales.${scale}.seeds}
  bbob_dimensions: ${.scales.${scale}.bbob_dimensions}
  bbob_iterations: ${.scales.${scale}.bbob_iterations}
  scales:
    smoke:
      {functions: [F1, F5, F8, F9], dimensions: 5, population: 10, iterations: 30, seeds: 3,
       bbob_dimensions: 2, bbob_iterations: 5}
    quick:
      {functions: &all [F1, F2, F3, F4, F5, F6, F7, F8, F9, F10, F11, F12, F13],
       dimensions: 30, population: 100, iterations: 500, seeds: 10,
       bbob_dimensions: 10, bbob_iterations: 100}
    paper:
      {functions: *all, dimensions: 30, population: 100, iterations: 500, seeds: 30,
       bbob_dimensions: 30, bbob_iterations: 500}
