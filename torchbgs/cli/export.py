"""`torchbgs export`: a configured model or a saved stream as a file that runs without torchbgs."""

from argparse import Namespace

from torch import nn

from torchbgs.cli.config import build_model, compose_config
from torchbgs.export import export, get_export_paths
from torchbgs.stream import Stream


def run_command(args: Namespace, overrides: list[str]) -> int:
    config = compose_config("export", overrides)
    if not isinstance(config.stateful, bool):
        raise ValueError(f"stateful must be true or false, got {config.stateful!r}")
    module: nn.Module
    if config.resume:
        module = Stream.load(config.resume)
    elif config.stateful or config.controls or config.compile:
        module = Stream(build_model(config))
    else:
        module = build_model(config)
    for path in get_export_paths(args.out, module):
        if path.exists() and not config.overwrite:
            raise FileExistsError(f"{path} exists: pass --overwrite to replace it")
    options = {key: config[key] for key in ("channels", "dtype", "shape", "controls", "compile")}
    for path in export(module, args.out, **options):
        print(path)
    return 0
