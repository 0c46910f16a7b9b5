_target_: torchbgs.SuBSENSE
