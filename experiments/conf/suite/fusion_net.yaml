# @package _global_
name: fusion_net
races: [[SuBSENSE, fusion_net, band_fusion]]
