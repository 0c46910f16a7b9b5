_target_: torchbgs.GrimsonGMM
