# One process per device, each with a shard of the videos.
defaults: [cpu, _self_]

accelerator: auto
devices: 2
strategy: ddp
