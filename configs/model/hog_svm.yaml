name: hog_svm
_target_: hog_svm

params: {c: 3.0, gamma: 1.0, cell: 8}
space:
  c: {kind: log, low: 0.1, high: 100}
  gamma: {kind: log, low: 0.05, high: 5}  # the features are standardised, to length 1
  cell: {kind: categorical, choices: "${...cells}"}

cells: [6, 8]  # pixels; the features are computed once for each
enlarge_to: ${.scales.${scale}.enlarge_to}  # training rows that augmented copies fill up to
scales:
  smoke: {enlarge_to: 200}
  quick: {enlarge_to: 4000}
  paper: {enlarge_to: 10000}
