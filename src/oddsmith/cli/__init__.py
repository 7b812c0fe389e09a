"""The command line: parse, call the library, print."""

from oddsmith.cli.process import own_process


def main() -> None:
    with own_process():
        from oddsmith.cli.verbs import command

        command(prog_name="oddsmith")
