_target_: torchbgs.GMM
