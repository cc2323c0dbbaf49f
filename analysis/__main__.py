"""The `jaxens-analysis` command: parse options, call a calculator, print its figures."""

import argparse
import inspect
import json
import math
import re
import sys
from collections.abc import Callable, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any, NoReturn

from analysis import _commands, _numerals
from analysis._commands import Figure
from analysis._report import table

PROGRAM = "jaxens-analysis"
NUMBERS = "Write a number as 0.25, 25% or 1/4. A rate written as a fraction gets an exact fraction."


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{PROGRAM}: error: {' '.join(message.split())}\n")


class _List(argparse.Action):
    """Read an option's words together, since the shell may or may not have split them."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        if getattr(namespace, self.dest) is not None:
            raise argparse.ArgumentError(self, "given twice: list all of its numbers at once")
        try:
            setattr(namespace, self.dest, self.const(" ".join(values)))
        except argparse.ArgumentTypeError as problem:
            raise argparse.ArgumentError(self, str(problem)) from None


_NUMBER, _WHOLE = {"type": _numerals.number}, {"type": _numerals.whole}
_LIST = {"nargs": "+", "action": _List, "metavar": "X", "const": _numerals.numbers}
_RATES = _LIST | {"const": _numerals.rates}
_OPTIONS: dict[str, dict[str, Any]] = {
    "members": _WHOLE | {"metavar": "T", "help": "the number of voters"},
    "rate": _NUMBER | {"help": "the error rate of one voter"},
    "rates": _RATES | {"help": "each voter's error rate"},
    "weights": _LIST | {"default": None, "help": "each voter's weight (default: equal)"},
    "correlation": _NUMBER | {"default": 0.0, "help": "between two members (default: 0)"},
    "ties": {
        "type": _numerals.number,
        "default": None,
        "help": "the share of an error that a tie counts for (default: show both 0 and 1/2)",
    },
    "probabilities": _LIST | {"help": "the chance that a voter picks each class"},
    "true_class": _WHOLE | {"default": 0, "help": "the right class's index (default: 0)"},
    "target": _NUMBER | {"help": "the highest acceptable ensemble error"},
    "variance": _NUMBER | {"help": "the variance of one member"},
    "rows": _WHOLE | {"metavar": "N", "help": "the number of rows"},
    "draws": {
        "type": _numerals.row_count,
        "default": None,
        "help": "the number of draws in each sample (default: N)",
    },
    "risk": {
        "type": _numerals.number,
        "default": 0.01,
        "help": "the accepted chance that some row is in every bag (default: 0.01)",
    },
    "delta": _NUMBER | {"default": 0.05, "help": "the chance it fails (default: 0.05)"},
    "classes": _WHOLE | {"default": 2, "help": "the number of classes (default: 2)"},
    "learning_rate": _NUMBER | {"default": 1.0, "help": "scales each vote (default: 1)"},
    "holdout errors": {"type": _numerals.row_count, "help": "the number of mistakes"},
    "adaboost errors": _RATES | {"help": "each round's weighted error"},
}
EXAMPLES: dict[Callable[..., list[Figure]], str] = {
    _commands.error: "--members 15 --rate 0.25",
    _commands.votes: "--members 3 --rate 1/4",
    _commands.unequal: "--rates 0.1 0.2 0.3 --weights 2 1 1",
    _commands.plurality: "--members 11 --probabilities 0.4 0.3 0.3",
    _commands.members: "--rate 0.3 --target 0.01",
    _commands.variance: "--variance 4 --members 10 --correlation 0.5",
    _commands.bootstrap: "--rows 1000",
    _commands.holdout: "--errors 12 --rows 500",
    _commands.adaboost: "--errors 0.1 0.2 0.3",
}


def _parser() -> argparse.ArgumentParser:
    """A subcommand for each calculator, with an option for each of its parameters."""
    layout = argparse.RawDescriptionHelpFormatter
    parser = _Parser(
        prog=PROGRAM,
        description="Exact probabilities for voting ensembles and the bootstrap.",
        epilog=f"{NUMBERS}\n\nexample: {PROGRAM} error {EXAMPLES[_commands.error]}",
        formatter_class=layout,
    )
    subparsers = parser.add_subparsers(title="commands", required=True)
    for command, example in EXAMPLES.items():
        name = command.__name__
        subparser = subparsers.add_parser(
            name,
            help=command.__doc__,
            description=command.__doc__,
            epilog=f"{NUMBERS}\n\nexample: {PROGRAM} {name} {example}",
            formatter_class=layout,
        )
        for parameter in inspect.signature(command).parameters:
            option = _OPTIONS.get(f"{name} {parameter}") or _OPTIONS[parameter]
            flag = "--" + parameter.replace("_", "-")
            subparser.add_argument(flag, required="default" not in option, **option)
        subparser.add_argument("--json", action="store_true", help="print one JSON object")
        subparser.set_defaults(command=command)
    return parser


def _fraction_text(value: Fraction) -> str:
    # Unlike an int, a Decimal may print more than 4,300 digits.
    return f"{Decimal(value.numerator)}/{Decimal(value.denominator)}".removesuffix("/1")


def _text(figure: Figure) -> str:
    value, log = figure.value, figure.log
    if value is None or isinstance(value, int):
        return "none below 1e15" if value is None else str(value)
    if log is not None and -math.inf < log < -700:
        # The logarithm's own rounding leaves few digits of so small a number.
        mantissa, exponent = 10 ** (log / math.log(10) % 1), math.floor(log / math.log(10))
        rounded = f"{mantissa:.3g}e{exponent}" if log > -1e11 else f"about 1e{exponent}"
    else:
        rounded = f"{float(value):.10g}"
    return f"{_fraction_text(value)} = {rounded}" if isinstance(value, Fraction) else rounded


def _record(figures: list[Figure]) -> dict[str, Any]:
    record: dict[str, Any] = {}
    for key, _, value, log in figures:
        record[key] = value
        if isinstance(value, Fraction):
            record |= {key: float(value), f"{key}_exact": _fraction_text(value)}
        if log is not None:
            record[f"{key}_log"] = log if math.isfinite(log) else None
    return record


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command. Bad input prints one line and exits with status 2."""
    parser = _parser()
    # Without a space before it, argparse takes -5% or -1/9 for an option.
    words = [re.sub(r"^(?=-[\d.])", " ", word) for word in (sys.argv[1:] if argv is None else argv)]
    options = vars(parser.parse_args(words))
    command, as_json = options.pop("command"), options.pop("json")
    try:
        figures = command(**options)
    except ValueError as problem:
        parser.error(str(problem))
    lines = [(figure.label, _text(figure)) for figure in figures]
    print(json.dumps(_record(figures)) if as_json else table(lines, indent=""))
    return 0


if __name__ == "__main__":
    sys.exit(main())
