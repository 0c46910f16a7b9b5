_target_: torchbgs.FusionNet
