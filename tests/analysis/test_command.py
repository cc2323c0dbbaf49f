import inspect
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import analysis
from analysis.__main__ import EXAMPLES, main


@pytest.fixture
def run(capsys):
    def run(line):
        assert main(shlex.split(line)) == 0
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("error --members 3 --rate 1/4", "5/32 = 0.15625"),
        ("error --members 3 --rate 25%", "  0.15625\n"),
        ("error --members 10,001 --rate 0.3", "2.09e-381"),
        ("error --members 10001 --rate 3/10", "= 2.09e-381"),
        ("error --members 101 --rate 0.3 --correlation 0.1", "0.1004008"),
        ("error --members 2 --rate 1/2 --ties 1", "3/4"),
        ("votes --members 3 --rate 1/4", "P(R = 2)  9/64"),
        ("unequal --rates 1/10,1/5,3/10", "49/500"),
        ("unequal --rates 0.1, 0.2, 0.3 --weights 3 1 1", "ensemble error  0.1\n"),
        ("plurality --members 2 --probabilities 1/2 1/4 1/4", "1/2 = 0.5"),
        ("members --rate 0.3 --target 0.01", "members needed  31\n"),
        ("members --rate 49/100 --target 1e-6", "56477"),
        ("variance --variance 1 --members 4 --correlation 1/3", "1/2"),
        ("bootstrap --rows 10", "6.513215599"),
        ("bootstrap --rows 1", "none"),
        ("holdout --errors 0 --rows 1 --delta 0.1", "0.9\n"),
        ("adaboost --errors 0.1 0.2", "0.48"),
        ("variance --variance 1 --members 10 --correlation -5%", "  0.055\n"),
        ("variance --variance 1 --members 10 --correlation -1/18", "1/20"),
        ("variance --variance 1e308 --members 10 --correlation 0.5", "5.5e+307"),
        ("variance --variance 10 --members 1e308 --correlation 1", "  10\n"),
        ("adaboost --errors 0.1 0 --learning-rate 1e308", "  0\n"),
        ("holdout --errors 999 --rows 1e10", "1.052577"),
    ],
)
def test_answers(run, line, expected):
    assert expected in run(line)


@pytest.mark.parametrize(
    ("line", "plain", "spellings"),
    [
        ("error --rate 0.4 --members", "10000", ["10,000", "10_000", "'10 000'", "1e4", "10000.0"]),
        ("bootstrap --rows", "1000000", ["1,000,000", "1.000.000", "\"1'000'000\""]),
        ("bootstrap --rows 10 --draws", "12", ["12.0", "+12", "012"]),
        ("holdout --rows 10 --errors", "0", ["0%", "0.0", "0/10"]),
        ("error --members 3 --rate", "0.25", ["25%", "'25 %'", ".25", "2.5E-1", "0.250"]),
        ("error --members 3 --rate", "1/1000", ["'1 / 1000'", "1/1,000", "1/1e3"]),
        ("variance --members 2 --variance", "1500.5", ["1,500.5", "'1 500.5'"]),
        ("variance --members 2 --variance", "1.5", ["1.500"]),
        (
            "variance --members 2 --variance 1 --correlation",
            "-0.05",
            ["-5%", "-5e-2", "-.05", "\N{MINUS SIGN}5%"],
        ),
        (
            "unequal --rates",
            "0.1 0.2 0",
            ["0.1,0.2,0", "'0.1,0.2 0'", "'[0.1, 0.2, 0]'", "'0.1;0.2;0'", "10 %, 20 %, 0"],
        ),
        ("adaboost --errors", "0 1", ["0, 1", "0.0,1", "0%,100%"]),
        ("unequal --rates 0.1 0.2 --weights", "1 500", ["1,500"]),
        ("plurality --members 3 --probabilities", "0 1", ["0,1"]),
    ],
)
def test_spellings_with_one_reading(run, line, plain, spellings):
    for spelling in spellings:
        assert run(f"{line} {spelling}") == run(f"{line} {plain}"), spelling


def refusal(capsys, words):
    with pytest.raises(SystemExit) as stopped:
        main(words)
    out, err = capsys.readouterr()
    assert (stopped.value.code, out, err.count("\n")) == (2, "", 1)
    return err


COUNTS = ["100%", "200 %", "1/1", "10/5", "10.000", "1.500"]
LISTS = ["0,1 0,1 0,1", "0,1, 0,2", "0,1;0,2", "10,5% 20%", "1,000 2,000", "1 000 2 000", "0,05"]
RATES = [*LISTS, "0,1", "0,25", "0,1%", "1,0e-3", "0,1,0,1"]
AMBIGUOUS = {
    **dict.fromkeys(["members", "rows", "classes", "true_class"], COUNTS),
    **dict.fromkeys(["draws", "holdout errors"], (*COUNTS, "1.0", "1.")),
    **dict.fromkeys(["weights", "probabilities"], LISTS),
    **dict.fromkeys(["rates", "adaboost errors"], RATES),
}


@pytest.mark.parametrize(("command", "example"), EXAMPLES.items())
def test_every_option_refuses_a_spelling_with_two_readings(capsys, command, example):
    name = command.__name__
    for option in inspect.signature(command).parameters:
        flag = "--" + option.replace("_", "-")
        others = re.sub(f"{flag} [^-]*", "", example).split()
        for text in AMBIGUOUS.get(option) or AMBIGUOUS.get(f"{name} {option}", ["1,500"]):
            assert re.search(
                f"{flag}: '.+' is ambiguous", refusal(capsys, [name, *others, flag, text])
            )


def test_json_shows_both_rules_for_ties(run):
    record = json.loads(run("error --members 2 --rate 1/4 --json"))
    assert (record["error"], record["error_exact"]) == (1 / 16, "1/16")
    assert record["error_ties_half"] == 0.25
    assert json.loads(run("error --members 3 --rate 0 --json")) == {"error": 0, "error_log": None}


def test_a_bracket_is_shown_as_one(run):
    weights = " ".join(str(k**0.5) for k in range(1, 42))
    record = json.loads(run(f"unequal --rates {'0.3 ' * 41} --weights {weights} --json"))
    assert "error" not in record
    assert 0 < record["lower"] < record["upper"] < 1.01 * record["lower"]


@pytest.mark.parametrize(("command", "example"), EXAMPLES.items())
def test_help_gives_an_example_that_runs(run, capsys, command, example):
    with pytest.raises(SystemExit, match="0"):
        main([command.__name__, "--help"])
    assert example in capsys.readouterr().out
    assert json.loads(run(f"{command.__name__} {example} --json"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "required"),
        ("error --members 3", "--rate"),
        ("error --members 3 --rate 1.5", "between 0 and 1"),
        ("error --members 3 --rate nan", "finite"),
        ("error --members 3 --rate 1/0", "not a number"),
        ("error --members 3 --rate 0,25", "not a number"),
        ("error --members 2.5 --rate 0.1", "not a whole number"),
        ("error --members inf --rate 0.1", "not a whole number"),
        ("error --members 1e30 --rate 0.1", "limited to"),
        ("error --members 1e6 --rate 1/3", "use decimals"),
        ("members --rate 0.3 --target 0.01 --correlation 0.1", "floor is 0.100401"),
        ("unequal --rates 0.1 0.2 --weights 1", "one for each voter"),
        ("unequal --rates 0,1 0,1", "not both"),
        ("bootstrap --rows 10 --risk 2", "risk"),
        ("unequal --rates 0.1 --rates 0.2", "given twice"),
        ("unequal --rates 0.1 -5%", "between 0 and 1"),
        ("error --members 3 --rate 1e-400", "range of a float"),
        ("bootstrap --rows 1e999999999", "range of a float"),
        ("error --members 3.00000000000000000001 --rate 0.1", "not a whole number"),
    ],
)
def test_bad_input_is_one_line_and_status_2(capsys, line, message):
    assert message in refusal(capsys, shlex.split(line))


def test_it_starts_without_the_heavy_packages():
    command = [sys.executable, "-X", "importtime", "-m", "analysis", "bootstrap", "--rows", "2"]
    root = Path(analysis.__file__).parents[1]
    done = subprocess.run(command, capture_output=True, text=True, check=True, cwd=root)
    loaded = {line.split("|")[-1].strip().split(".")[0] for line in done.stderr.splitlines()}
    assert "0.25" in done.stdout
    assert "scipy" in loaded
    assert not loaded & {"jax", "jaxens", "matplotlib", "sklearn"}
