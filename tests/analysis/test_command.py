import json
import subprocess
import sys
from pathlib import Path

import pytest

import analysis
from analysis.__main__ import EXAMPLES, main


@pytest.fixture
def run(capsys):
    def run(line):
        assert main(line.split()) == 0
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
    ],
)
def test_answers(run, line, expected):
    assert expected in run(line)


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
    ],
)
def test_bad_input_is_one_line_and_status_2(capsys, line, message):
    with pytest.raises(SystemExit) as stopped:
        main(line.split())
    out, err = capsys.readouterr()
    assert (stopped.value.code, out, err.count("\n")) == (2, "", 1)
    assert message in err


def test_it_starts_without_the_heavy_packages():
    command = [sys.executable, "-X", "importtime", "-m", "analysis", "bootstrap", "--rows", "2"]
    root = Path(analysis.__file__).parents[1]
    done = subprocess.run(command, capture_output=True, text=True, check=True, cwd=root)
    loaded = {line.split("|")[-1].strip().split(".")[0] for line in done.stderr.splitlines()}
    assert "0.25" in done.stdout
    assert "scipy" in loaded
    assert not loaded & {"jax", "jaxens", "matplotlib", "sklearn"}
