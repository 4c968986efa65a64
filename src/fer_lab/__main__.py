"""`python -m fer_lab`: list the commands."""

import sys

import fer_lab

_COMMANDS = {
    "run": "Tune a classifier on a dataset, or benchmark optimizers on test functions",
    "audit": "Find the duplicates, leaks and shortcuts in a dataset",
    "compare": "Test which of several runs' methods is better",
    "predict": "Apply a finished run to images, video, a camera or another dataset",
    "export": "Write a finished run's network as ONNX",
    "robot": "Let a NAO robot respond to the expressions that it sees",
}


def main() -> None:
    arguments = sys.argv[1:]
    if arguments == ["--version"]:
        print(fer_lab.__version__)
        return
    print(f"fer_lab {fer_lab.__version__}. Each command takes key=value settings, and --help.\n")
    for name, description in _COMMANDS.items():
        print(f"  python -m fer_lab.{name:<8} {description}")
    if arguments and arguments[0] not in ("-h", "--help"):
        command = arguments[0] if arguments[0] in _COMMANDS else "COMMAND"
        sys.exit(f"\nError: a command is a module. Write python -m fer_lab.{command}")


if __name__ == "__main__":
    main()
