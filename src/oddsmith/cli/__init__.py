"""The command line: parse, call the library, print."""

import gc
import signal


def main() -> None:
    """The process's entry point. It makes the settings that a program may, and a library must not."""
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # until a verb starts, Ctrl-C has nothing to clean up
    gc.set_threshold(1_000_000)  # imports make objects that last, and looking through them is a tenth of a short run
    from oddsmith.cli.verbs import command

    try:
        command(prog_name="oddsmith")
    finally:
        gc.freeze()  # and the interpreter would look through them again as it exits
