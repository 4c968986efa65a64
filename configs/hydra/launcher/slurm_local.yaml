# A rehearsal of hydra/launcher=slurm on this machine. All jobs start at once.
defaults:
  - submitit_local

name: fer_lab
timeout_min: 240
gpus_per_node: ${executor.gpus}
stderr_to_stdout: true
