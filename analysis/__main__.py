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

from analysis import _commands
from analysis._commands import Figure, Number
from analysis._report import table

PROGRAM = "jaxens-analysis"
NUMBERS = "Write a number as 0.25, 25% or 1/4. A rate written as a fraction gets an exact fraction."


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{PROGRAM}: error: {' '.join(message.split())}\n")


def _number(text: str) -> Number:
    try:
        if "/" in text:
            return Fraction(text)
        return float(Decimal(text[:-1]) / 100) if text.endswith("%") else float(text)
    except (ValueError, ArithmeticError):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a number like 0.25, 25% or 1/4"
        ) from None


def _whole(text: str) -> int:
    grouped = re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", text)
    value = _number(text.replace(",", "") if grouped else text)
    if value % 1 != 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(value)


class _List(argparse.Action):
    """Numbers separated by spaces or commas."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        # "2,5 1,5" could be two numbers with decimal commas, or four.
        if len(values) > 1 and any("," in value.strip(",") for value in values):
            raise argparse.ArgumentError(self, "separate numbers by spaces or by commas, not both")
        try:
            numbers = [_number(text) for text in " ".join(values).replace(",", " ").split()]
        except argparse.ArgumentTypeError as problem:
            raise argparse.ArgumentError(self, str(problem)) from None
        setattr(namespace, self.dest, numbers)


_LIST = {"nargs": "+", "action": _List, "metavar": "X"}
_OPTIONS: dict[str, dict[str, Any]] = {
    "members": {"type": _whole, "metavar": "T", "help": "the number of voters"},
    "rate": {"type": _number, "help": "the error rate of one voter"},
    "rates": _LIST | {"help": "each voter's error rate"},
    "weights": _LIST | {"default": None, "help": "each voter's weight (default: equal)"},
    "correlation": {"type": _number, "default": 0.0, "help": "between two members (default: 0)"},
    "ties": {
        "type": _number,
        "default": None,
        "help": "the share of an error that a tie counts for (default: show both 0 and 1/2)",
    },
    "probabilities": _LIST | {"help": "the chance that a voter picks each class"},
    "true_class": {"type": _whole, "default": 0, "help": "the right class's index (default: 0)"},
    "target": {"type": _number, "help": "the highest acceptable ensemble error"},
    "variance": {"type": _number, "help": "the variance of one member"},
    "rows": {"type": _whole, "metavar": "N", "help": "the number of rows"},
    "draws": {"type": _whole, "default": None, "help": "draws in each sample (default: N)"},
    "risk": {
        "type": _number,
        "default": 0.01,
        "help": "the accepted chance that some row is in every bag (default: 0.01)",
    },
    "delta": {"type": _number, "default": 0.05, "help": "the chance it fails (default: 0.05)"},
    "classes": {"type": _whole, "default": 2, "help": "the number of classes (default: 2)"},
    "learning_rate": {"type": _number, "default": 1.0, "help": "scales each vote (default: 1)"},
    "holdout errors": {"type": _whole, "help": "the number of mistakes"},
    "adaboost errors": _LIST | {"help": "each round's weighted error"},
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
        return "none" if value is None else str(value)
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
    options = vars(parser.parse_args(argv))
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
