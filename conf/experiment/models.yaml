# @package _global_
# With -m: every model at its defaults.
hydra:
  sweeper:
    params:
      model: glob(*)
