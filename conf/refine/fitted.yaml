_target_: torchbgs.ConvRefined
