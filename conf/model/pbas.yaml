_target_: torchbgs.PBAS
