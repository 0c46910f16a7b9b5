_target_: torchbgs.BandFusion
