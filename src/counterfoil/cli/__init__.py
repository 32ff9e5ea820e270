"""The commands. Each lives in the module of its name and is imported only when it runs."""

import sys


def main() -> None:
    if sys.argv[1:2] == ["hook"] and not {"-h", "--help"} & {*sys.argv}:
        from counterfoil.hooks.glance import is_unlisted

        if not is_unlisted(event := sys.stdin.buffer.read()):
            from counterfoil.hooks.entry import run

            run(sys.argv[2:], event)
        return
    quick_start = None
    if sys.argv[1:2] == ["serve"]:
        from counterfoil.gateway.quick_start import QuickStart

        quick_start = QuickStart(sys.argv[1:])
        quick_start.answer_stdin()
    from counterfoil.cli.root import root

    root(prog_name="counterfoil", obj=quick_start)
