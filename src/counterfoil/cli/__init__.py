"""The commands. Each lives in the module of its name and is imported only when it runs."""


def main() -> None:
    from counterfoil.cli.root import root

    root(prog_name="counterfoil")
