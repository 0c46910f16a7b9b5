_target_: torchbgs.ConvRefined.paper
weights: torchvision
