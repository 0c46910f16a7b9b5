# @package _global_
steps:
  avx2: false
  cases:
    - {races: "${mixture_races}", sizes: [320x240, 640x384], threads: [1, 2]}
    - {races: [[MOG2, gmm, fusion_net]], sizes: [1920x1080, 3840x2160], threads: [1, 2]}
    - {races: "${classical_races}", sizes: [320x240, 640x384], threads: [1]}
    - races: [[fwfc], [DPGrimsonGMM, grimson], [KDE, kde], [ViBe, vibe], [PBAS, pbas]]
      sizes: [1920x1080, 3840x2160]
      frames: 40
      warm_up: 20
interfaces:
  matrix: {models: [gmm, fusion_net], sizes: [640x384], seconds: 0.5}
segment: {repeats: 1}
scan:
  cases: [{frames: 1500, b_frames: true}]
  repeats: 1
gpu:
  models: [GMM, FusionNet]
