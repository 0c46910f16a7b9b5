# `python -m experiments.tables`. Each file in table/ is one table, with the figures that its paper prints.
defaults:
  - _self_
  - table: refinement

title: ???
layout: ??? # names a tabulate_* function of experiments/table_layouts.py
models: [grimson, kde, vibe, pbas, lobster, subsense] # options of conf/model, or peers
inputs: [plain, grey, paper, fitted] # what the models see: plain, grey, or a key of `refine`
videos: null # the names of the paper's videos; null takes all that are found
published: {}
compile: true

refine:
  paper: {_target_: torchbgs.ConvRefined.paper, weights: torchvision}
  paper_ssim: {_target_: torchbgs.ConvRefined.paper, weights: "${refine.paper.weights}", metric: ssim}
  fitted: {_target_: torchbgs.ConvRefined}
