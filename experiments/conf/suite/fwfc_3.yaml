# @package _global_
name: fwfc_3
races:
  - [MOG2, FuzzyChoquetIntegral, LBAdaptiveSOM, PBAS, SuBSENSE, MultiLayer, gmm, fwfc_paper, fwfc]
colour: [false]
# Table III of the FWFC paper, in milliseconds on an i7-4790.
published:
  {MOG2: 7, FuzzyChoquetIntegral: 251, LBAdaptiveSOM: 76, PBAS: 449, SuBSENSE: 1176, MultiLayer: 293,
   DECOLOR: 4999, COROLA: 619, fwfc_paper: 275}
