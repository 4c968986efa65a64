# python -m fer_lab.run -m hydra/launcher=slurm hydra.launcher.partition=NAME seed=0,1,2
defaults:
  - submitit_slurm

name: fer_lab
timeout_min: 240
max_num_timeout: 30  # times that a job is requeued at its time limit; each time it resumes
cpus_per_task: 4
mem_gb: 16
gpus_per_node: ${executor.gpus}
stderr_to_stdout: true
setup:  # in SLURM 22.05 to 23.02, srun does not inherit --cpus-per-task
  - export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK
additional_parameters:
  requeue: true  # some clusters forbid it unless asked
