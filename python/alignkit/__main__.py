"""The `alignkit` command."""

import argparse

from alignkit import __version__, _info


def main() -> None:
    parser = argparse.ArgumentParser(prog="alignkit", description="Losses and alignments for speech and handwriting.")
    parser.add_argument("--version", action="version", version=f"alignkit {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    info = commands.add_parser("info", help="show what alignkit finds on this machine, and what is missing")
    info.set_defaults(run=lambda _: print(_info.report()))
    settings = parser.parse_args()
    settings.run(settings)


if __name__ == "__main__":
    main()
