name: drawn_dogs
_target_: drawn_dogs
dogs: ${.scales.${scale}.dogs}  # each is drawn in five expressions
seed: 0
scales:
  smoke: {dogs: 20}
  quick: {dogs: 200, epoch_images: 352}
  paper: {dogs: 63}  # the paper's 315 images
