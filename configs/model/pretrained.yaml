name: pretrained
_target_: pretrained

params: {view: both, head: linear, c: 10.0}
space:
  view: {kind: categorical, choices: [frame, both, face]}
  head: {kind: categorical, choices: [linear, svm]}
  c: {kind: log, low: 1, high: 100}

backbone: facebook/dinov2-small  # a name on the Hugging Face hub, or a directory
size: ${.scales.${scale}.pixels}  # a multiple of 14 for DINOv2
margin: 0.3  # of a face's side, added around it
enlarge_to: 0  # training rows that augmented copies fill up to
scales:
  smoke: {pixels: 56}
  quick: {pixels: 168, budget: 30, population: 10}
  paper: {pixels: 224, budget: 100}
