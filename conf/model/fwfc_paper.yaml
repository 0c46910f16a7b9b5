_target_: torchbgs.FWFC.paper
