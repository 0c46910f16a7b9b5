# `python -m experiments.speed`
defaults:
  - _self_
  - suite: gmm

name: ???
races: ??? # lists of peers and options of conf/model; each is measured against the first of its list
sizes: [640x384]
colour: [true]
threads: [1]
frames: 160
warm_up: 60 # frames that are not timed, in which banks and mixtures fill
device: cpu
compile: true
batch: 1 # streams that our models run at once; times are per frame
published: {}
