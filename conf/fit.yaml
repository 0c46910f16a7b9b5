# `torchbgs fit`. The comments beside the keys are their --help.
defaults:
  - base
  - trainer: cpu
  - _self_

labels: 20 # labelled frames to use from each video, evenly spread; null uses all
span: [0,1] # the fraction of each scored range to take them from; [0,0.5] is its first half
rounds: 4 # times to optimize and then rerun the videos
epochs: 3 # passes over the labelled frames in a round
learning_rate: null # about the relative change of a weight per step; null is 0.05, or 0.004 for fusion_net
ground_truth: auto # the label encoding; or binary, cdnet, lasiesta, ids, ids_with_void, alpha
sparse_labels: false # accept missing masks in the range of temporalROI.txt
value_range: null # 16-bit values for black and white, such as [7600,8100]; null estimates a narrow range
compile: null # true waits for the compiler, false runs eagerly, null compiles in the background
overwrite: false
