# @package _global_
name: gmm
races: [[MOG2, gmm]]
sizes: [320x240, 640x384, 1920x1080]
colour: [false, true]
threads: [1, 2]
