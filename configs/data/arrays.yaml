name: arrays
_target_: arrays  # the images that fer_lab.run_experiment is given in memory
cropped: false  # true where the images are already faces
