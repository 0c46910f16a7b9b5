# One Slurm job per run. Needs torchbgs[submitit].
defaults: [submitit_slurm, _self_]

timeout_min: 240
cpus_per_task: 4
mem_gb: 16
array_parallelism: 32
