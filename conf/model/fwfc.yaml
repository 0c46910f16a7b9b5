_target_: torchbgs.FWFC
