# @package _global_
name: classical
races:
  - [DPGrimsonGMM, grimson]
  - [KDE, kde]
  - [ViBe, vibe]
  - [PBAS, pbas]
  - [LOBSTER, lobster]
  - [SuBSENSE, subsense]
sizes: [320x240, 640x384]
