defaults:
  - base
  - _self_

channels: 3 # of the frames that a .pt2 or .onnx file takes: 1 (grey) or 3 (RGB)
dtype: uint8 # likewise: uint8, uint16 or float32
shape: null # likewise: [batch,height,width]. null takes any, but exports for minutes
stateful: false # write one .pt2 or .onnx file that keeps the state; it needs shape= or --resume
controls: null # further inputs of a stateful file, of [reset,rate,hold,roi]; null is none for .pt2, all for .onnx
compile: false # write a stateful .pt2 as an AOTInductor package for this CPU
resume: null
overwrite: false # replace an earlier file
