from torchbgs.cli.main import run_program

run_program()
