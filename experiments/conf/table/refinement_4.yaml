# @package _global_
title: "Refinement, Table 4 and Figure 5: dynamic background"
layout: means
videos: [boats, canoe, fall, fountain01, fountain02, overpass]
published: # recall, FPR, FNR, PWC, precision, F-measure
  grimson:
    plain: [0.7568, 0.0440, 0.2432, 4.7859, 0.2109, 0.3062]
    paper: [0.7683, 0.0232, 0.2317, 2.7252, 0.3484, 0.4338]
  subsense:
    plain: [0.7713, 0.0006, 0.2287, 0.4084, 0.8915, 0.8132]
    paper: [0.8228, 0.0017, 0.1772, 0.3645, 0.8228, 0.8138]
  pbas:
    plain: [0.5634, 0.0005, 0.4366, 0.7252, 0.8787, 0.6154]
    paper: [0.6095, 0.0005, 0.3905, 0.5800, 0.8848, 0.6712]
  kde:
    plain: [0.8562, 0.0788, 0.1438, 7.8212, 0.1062, 0.1855]
    paper: [0.4765, 0.0041, 0.5235, 0.9584, 0.5691, 0.4884]
  lobster:
    plain: [0.7646, 0.0189, 0.2354, 2.0795, 0.5948, 0.5682]
    paper: [0.6572, 0.0047, 0.3428, 0.7922, 0.7411, 0.6367]
  vibe:
    plain: [0.5852, 0.0100, 0.4148, 1.3884, 0.4521, 0.4733]
    paper: [0.6020, 0.0047, 0.3980, 0.8203, 0.6237, 0.5739]
