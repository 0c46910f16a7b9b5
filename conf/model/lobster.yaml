_target_: torchbgs.LOBSTER
