# One job per core on this machine. Needs torchbgs[joblib].
defaults: [joblib, _self_]

n_jobs: -1
