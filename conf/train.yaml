# `python -m torchbgs.training`: the recipe of the shipped weights, for two CPU cores.
# The keys are the arguments of `training.run.train` and `FusionNetTraining`.
defaults:
  - trainer: ddp
  - _self_

data_directory: ???
output_directory: ???
checkpoint: ??? # the weights to continue from; null starts from random ones
steps: 10750
learning_rate: 3.0e-4
final_learning_rate: 1.925e-4
distillation_weight: 1.5
checkpoint_fraction: 0.5
batch_size: 6
stream_count: 12
buffer_size: 12000
fill_steps: 2000
worker_count: 0
seed: 0
compile: true
# How often a clip is sampled, by name. The default is 1.
clip_weights: { highway: 8, busStation: 8, traffic: 4, canoe: 6, IBMtest2: 3, CaVignal: 3, WavingTrees: 4 }
