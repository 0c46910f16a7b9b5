# @package _global_
title: "Refinement, Table 5: the gain over the plain model, in percent"
layout: gains
models: [grimson]
videos: [boats, canoe, fall, fountain01, fountain02, overpass]
published: # recall, FPR, FNR, PWC, precision, F-measure
  grimson:
    paper: [1.5, 47.3, 4.7, 43.1, 65.2, 41.7]
    NeRM: [50.0, 80.0, -21.9, 74.5, 32.4, 40.0]
