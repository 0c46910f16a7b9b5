# @package _global_
name: refinement
races: [[gmm, gmm+fitted]]
colour: [false, true]
