# `python -m experiments.matrix`
models: [gmm, gmm+fitted, grimson, kde, vibe, pbas, lobster, subsense, fwfc, fwfc_paper, band_fusion, fusion_net]
interfaces: [stream, clip, transform, command_line, forward, eager, backward, torchscript] # matrix.py has more
sizes: [160x120, 640x384, 1920x1080, 3840x2160]
batches: [1, 8]
clip_length: 8
threads: 1
seconds: 0.2 # spent on a cell after its warm-up
# An eager step holds several copies of its state at once.
state_budget_mb: {compiled: 2500, eager: 300}
