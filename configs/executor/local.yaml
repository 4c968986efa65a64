name: local
_target_: local
timeout: null  # seconds after which a task is tried again on a new worker
gpus: null  # how many of the job's GPUs to use: each worker gets one; null uses none
