"""`python -m torchbgs.training data_directory=DATA output_directory=DIR`, with the settings of conf/train.yaml."""

import sys
from typing import Any

import hydra
from omegaconf import OmegaConf

from torchbgs.training.run import train


def main() -> None:
    with hydra.initialize_config_module("torchbgs.conf", version_base="1.3"):
        config = hydra.compose("train", sys.argv[1:])
    options: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    train(**options)


if __name__ == "__main__":
    main()
