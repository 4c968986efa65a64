name: dask
_target_: dask
address: null  # a scheduler, as tcp://HOST:8786; null starts a cluster on this machine
timeout: null  # seconds after which a task is tried again on a new worker
gpus: null  # GPUs per machine: each worker gets one, and an absent one is an error
patience: 60  # seconds to wait for the scheduler, or for a cluster that has no worker
