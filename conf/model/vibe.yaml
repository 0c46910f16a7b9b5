_target_: torchbgs.ViBe
