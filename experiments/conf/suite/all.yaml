# @package _global_
name: all
races:
  - [MOG2, KNN, DPGrimsonGMM, KDE, ViBe, PBAS, LOBSTER, SuBSENSE, PAWCS,
     gmm, grimson, kde, vibe, pbas, lobster, subsense, fwfc, band_fusion, fusion_net]
sizes: [320x240]
