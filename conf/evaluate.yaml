# `torchbgs evaluate`. The comments beside the keys are their --help.
defaults:
  - base
  - trainer: cpu
  - _self_
  - experiment: null

span: [0,1] # the fraction of each scored range to score; [0.5,1] is its second half
threshold: 0.0 # an offset on the score; higher finds less
initialization: first_frame # causal; estimate starts from a background estimated from the first 600 frames
downscale: 1 # run the model on frames n times smaller; masks are scored at the source's size
learning_rate: 1.0 # a multiplier on the model's own
predictions: null # a directory of masks from another program, to score instead of a model, or with -m beside models
masks: false # write masks/<category>/<video>/bin000001.png, CDnet's submission layout
error_images: false # write errors/<category>/<video>/err000001.png: TP green, FP red, FN blue
curves: false # write precision-recall curves, and find the best threshold
device: cpu # or cuda, cuda:1
batch_size: null # videos of one size that run concurrently; null is 1 on a CPU, and up to 8 on a GPU
ground_truth: auto # the label encoding; or binary, cdnet, lasiesta, ids, ids_with_void, alpha
sparse_labels: false # accept missing masks in the range of temporalROI.txt
value_range: null # 16-bit values for black and white, such as [7600,8100]; null estimates a narrow range
compile: null # true waits for the compiler, false runs eagerly, null compiles in the background
overwrite: false
