# @package _global_
title: "FWFC, Table II: F-measure on camouflaged video"
layout: f_measures
models: [gmm, FuzzyChoquetIntegral, LBAdaptiveSOM, pbas, subsense, MultiLayer, PAWCS, fwfc_paper, fwfc, band_fusion]
inputs: [grey]
published:
  models: [gmm, FuzzyChoquetIntegral, LBAdaptiveSOM, pbas, subsense, MultiLayer, DECOLOR, COROLA, fwfc_paper]
  mean: [0.74, 0.71, 0.78, 0.79, 0.78, 0.71, 0.8, 0.76, 0.87]
  videos:
    video1: [0.79, 0.88, 0.8, 0.9, 0.89, 0.89, 0.92, 0.8, 0.94]
    video2: [0.82, 0.79, 0.8, 0.82, 0.88, 0.8, 0.83, 0.58, 0.96]
    video3: [0.88, 0.86, 0.85, 0.91, 0.9, 0.8, 0.9, 0.82, 0.94]
    video4: [0.89, 0.9, 0.76, 0.93, 0.78, 0.88, 0.95, 0.87, 0.94]
    video5: [0.84, 0.86, 0.82, 0.83, 0.82, 0.8, 0.82, 0.75, 0.91]
    video6: [0.93, 0.87, 0.77, 0.95, 0.92, 0.95, 0.97, 0.72, 0.94]
    video7: [0.76, 0.83, 0.88, 0.91, 0.87, 0.79, 0.91, 0.83, 0.96]
    video8: [0.83, 0.87, 0.85, 0.87, 0.93, 0.86, 0.86, 0.68, 0.96]
    video9: [0.89, 0.9, 0.87, 0.84, 0.92, 0.87, 0.86, 0.78, 0.88]
    video10: [0.89, 0.86, 0.89, 0.91, 0.92, 0.90, 0.94, 0.85, 0.96]
    syntheticCamouflage: [0.72, 0.72, 0.71, 0.82, 0.82, 0.78, 0.84, 0.76, 0.75] # its reference 78, which is not Wallflower's Camouflage
    colorCam1: [0.15, 0.1, 0.82, 0.42, 0.08, 0.09, 0.26, 0.59, 0.61]
    colorCam2: [0.76, 0.22, 0.6, 0.52, 0.74, 0.28, 0.48, 0.94, 0.63]
    Cespatx_ds: [0.71, 0.69, 0.86, 0.81, 0.9, 0.6, 0.74, 0.86, 0.92]
    Hallway: [0.59, 0.62, 0.43, 0.62, 0.69, 0.58, 0.67, 0.63, 0.67]
    Office2: [0.33, 0.36, 0.79, 0.58, 0.48, 0.47, 0.89, 0.76, 0.9]
