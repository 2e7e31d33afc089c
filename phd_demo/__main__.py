from phd_demo.cli.main import run_process

run_process()
