_target_: torchbgs.KDE
