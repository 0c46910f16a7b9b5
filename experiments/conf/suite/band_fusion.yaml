# @package _global_
name: band_fusion
races: [[SuBSENSE, band_fusion]]
