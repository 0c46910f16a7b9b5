# `python -m experiments.benchmark`. These are the whole matrix; `preset=quick` is a subset.
defaults:
  - _self_
  - preset: null

sections: [steps, interfaces, segment, scan, gpu]

# The first of each list is the baseline of the others.
mixture_races: [[MOG2, gmm, fwfc, fusion_net], [gmm, gmm+fitted]]
classical_races:
  [[DPGrimsonGMM, grimson], [KDE, kde], [ViBe, vibe], [PBAS, pbas], [LOBSTER, lobster], [SuBSENSE, subsense]]

steps:
  avx2: true # on a processor with AVX-512, repeat the cases without it
  cases: # overrides of speed.yaml
    - {races: "${mixture_races}", sizes: [320x240, 640x384], threads: [1, 2]}
    - {races: "${mixture_races}", sizes: [1920x1080, 3840x2160], threads: [1, 2], frames: 60, warm_up: 30}
    - {races: "${classical_races}", sizes: [320x240, 640x384], threads: [1, 2]}
    - {races: "${classical_races}", sizes: [1920x1080, 3840x2160], threads: [1, 2], frames: 60, warm_up: 30}
  min_speed: {gmm: 3, fwfc: 0.25, gmm+fitted: 0.667, grimson: 3, kde: 3, vibe: 3, pbas: 3, lobster: 3, subsense: 3}
  max_4k_ratio: 1.3

interfaces:
  matrix: {models: [gmm, fusion_net, fwfc, vibe], sizes: [320x240, 640x384, 1920x1080], batches: [1], clip_length: 16, seconds: 1}
  baselines: # for each interface of matrix.py, the compiled Stream that does the same work
    forward_clip: clip
    forward_new_clip: new_clip
    transform: stream
    suppress: stream
    transform_clip: new_clip
    transform_estimated_clip: estimated_clip
  max_ratio: 1.5

segment: {size: 1920x1080, frames: 1500, models: [fusion_net, gmm], outputs: [masks, all], repeats: 3, min_speed: 2}

scan:
  size: 1920x1080
  cases: [{frames: 1500, b_frames: true}, {frames: 15000, b_frames: true}, {frames: 15000, b_frames: false}]
  repeats: 3
  max_ratio: 1.3

gpu: # arguments of gpu_speed.py
  models: [GMM, FusionNet, GrimsonGMM, KDE, ViBe, PBAS, LOBSTER, SuBSENSE]
  shapes: [1x240x320, 8x1080x1920]
