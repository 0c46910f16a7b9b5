# @package _global_
title: "Refinement, Table 8: PSNR against SSIM"
layout: videos
models: [grimson]
inputs: [plain, grey, paper, paper_ssim, fitted]
videos: [boats, canoe, fall, fountain01, fountain02, overpass]
published: # recall, FPR, FNR, PWC, precision, F-measure
  boats:
    grimson:
      plain: [0.5418, 0.0627, 0.4582, 6.5735, 0.0635, 0.1136]
      paper: [0.5563, 0.0264, 0.4437, 2.9650, 0.1417, 0.2259]
      paper_ssim: [0.3483, 0.0272, 0.6517, 3.1088, 0.0749, 0.1232]
  canoe:
    grimson:
      plain: [0.5762, 0.0673, 0.4238, 8.2353, 0.2734, 0.3708]
      paper: [0.6212, 0.0261, 0.3788, 4.1436, 0.5190, 0.5655]
      paper_ssim: [0.4163, 0.0474, 0.5837, 6.6359, 0.2439, 0.3076]
  fall:
    grimson:
      plain: [0.8427, 0.0830, 0.1573, 8.4436, 0.1638, 0.2744]
      paper: [0.8513, 0.0553, 0.1487, 5.7039, 0.2306, 0.3629]
      paper_ssim: [0.7391, 0.0482, 0.2609, 5.1936, 0.2168, 0.3352]
  fountain01:
    grimson:
      plain: [0.8934, 0.0274, 0.1066, 2.7464, 0.0375, 0.0721]
      paper: [0.9096, 0.0211, 0.0904, 2.1222, 0.0506, 0.0958]
      paper_ssim: [0.7835, 0.0168, 0.2165, 1.7016, 0.0372, 0.0710]
  fountain02:
    grimson:
      plain: [0.9162, 0.0058, 0.0838, 0.6076, 0.3173, 0.4713]
      paper: [0.9031, 0.0026, 0.0969, 0.2856, 0.5251, 0.6641]
      paper_ssim: [0.7211, 0.0021, 0.2789, 0.2732, 0.4212, 0.5318]
  overpass:
    grimson:
      plain: [0.7704, 0.0178, 0.2296, 2.1093, 0.4100, 0.5352]
      paper: [0.7686, 0.0077, 0.2314, 1.1307, 0.6237, 0.6886]
      paper_ssim: [0.4666, 0.0108, 0.5334, 1.7817, 0.3694, 0.4124]
