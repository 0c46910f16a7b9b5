# Arguments of Lightning's Trainer. Add any other with a plus: +trainer.precision=bf16-mixed
accelerator: cpu
devices: 1
num_nodes: 1
strategy: auto
