# Settings of every command. `arguments` holds each constructor's defaults, read from its signature.
defaults:
  - optional arguments/model@model: ${model}
  - optional arguments/refine@refine: ${refine}
  - model: fusion_net
  - refine: none
  - _self_

weights: null # a model saved by `torchbgs fit`; it replaces `model`
