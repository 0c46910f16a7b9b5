# @package _global_
title: "Refinement, Table 7: shadow"
layout: means
videos: [backdoor, bungalows, busStation, copyMachine, cubicle, peopleInShade]
published: # recall, FPR, FNR, PWC, precision, F-measure
  grimson:
    plain: [0.7020, 0.0124, 0.2980, 2.6666, 0.7128, 0.6862]
    paper: [0.7190, 0.0127, 0.2810, 2.7459, 0.7497, 0.7240]
  subsense:
    plain: [0.9469, 0.0081, 0.0531, 0.9960, 0.8627, 0.8998]
    paper: [0.9091, 0.0085, 0.0909, 1.1977, 0.8661, 0.8850]
  pbas:
    plain: [0.6917, 0.0076, 0.3083, 2.1497, 0.8487, 0.7455]
    paper: [0.7189, 0.0079, 0.2811, 2.2203, 0.8655, 0.7729]
  kde:
    plain: [0.9269, 0.0757, 0.0731, 7.6690, 0.3913, 0.5176]
    paper: [0.6899, 0.0122, 0.3101, 2.5481, 0.7901, 0.7275]
  lobster:
    plain: [0.8038, 0.0063, 0.1962, 1.4937, 0.9008, 0.8452]
    paper: [0.8773, 0.0070, 0.1227, 1.1703, 0.8739, 0.8709]
  vibe:
    plain: [0.6600, 0.0064, 0.3400, 2.0278, 0.8622, 0.7397]
    paper: [0.6944, 0.0062, 0.3056, 1.9924, 0.8877, 0.7746]
