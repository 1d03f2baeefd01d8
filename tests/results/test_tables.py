import csv
import io
import shutil
import string
import subprocess

import numpy as np
import pandas as pd
import pytest

import fedjax_bandits as fb
from fedjax_bandits.results.statistics import compare, summary
from fedjax_bandits.results.tables import table
from fedjax_bandits.storage.dataset import along
from tests.results.by_hand import swept


def test_latex_of_a_summary(result):
    assert table(summary(result)[["regret", "regret_se", "bits", "failed"]]).splitlines() == [
        r"\begin{tabular}{lrrr}",
        r"\toprule",
        r"Algorithm & Regret $\pm$ s.e. & Bits & Failed runs \\",
        r"\midrule",
        r"A & $\mathbf{5.0 \pm 1.3}$ & $6{,}400$ & $0$ \\",
        r"B & $6.0 \pm 1.7$ & $25{,}600$ & $1$ \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


def test_latex_of_a_comparison(result):
    lines = table(compare(result, "A")).splitlines()
    header = r"Algorithm & Difference $\pm$ s.e. & 95\% interval & Seeds & Adjusted $p$ \\"
    assert lines[2] == header
    assert lines[4] == r"B & $2.00 \pm 0.58$ & $[-0.5, 4.5]$ & $3$ & $0.074$ \\"


@pytest.fixture
def by_dim(make_result):
    """A wins in 2 dimensions, and B in 10."""
    regrets = {2: ([1, 3], [4, 6]), 10: ([9, 11], [6, 8])}
    return swept(
        "dim", {d: make_result({"A": (a, 8), "B": (b, 4)}) for d, (a, b) in regrets.items()}
    )


def test_swept_problems_are_columns_with_their_own_best(by_dim):
    assert table(by_dim).splitlines()[:-2] == [
        r"\begin{tabular}{lrrrr}",
        r"\toprule",
        r" & \multicolumn{2}{c}{Regret $\pm$ s.e.} & \multicolumn{2}{c}{Messages} \\",
        r"\cmidrule(lr){2-3} \cmidrule(lr){4-5}",
        r"Algorithm & dim = 2 & dim = 10 & dim = 2 & dim = 10 \\",
        r"\midrule",
        r"A & $\mathbf{2.0 \pm 1.0}$ & $10.0 \pm 1.0$ & $8$ & $8$ \\",
        r"B & $5.0 \pm 1.0$ & $\mathbf{7.0 \pm 1.0}$ & $4$ & $4$ \\",
    ]
    assert table(by_dim, format="csv") == table(summary(by_dim), format="csv")
    assert "mathbf" not in table(summary(by_dim).xs("A", level="algorithm"))


def test_a_table_too_wide_for_a_page_has_a_block_for_each_column(by_dim):
    lines = table(summary(by_dim).drop(("Box(dim=2)", "B"))).splitlines()
    assert lines[2] == r"Algorithm & dim = 2 & dim = 10 \\"
    start = lines.index(r"\multicolumn{3}{l}{\emph{Messages}} \\")
    assert lines[start + 1 : start + 3] == [r"A & $8$ & $8$ \\", r"B & -- & $4$ \\"]


def test_labels_and_bold_can_be_chosen(by_dim):
    labels = {"A": "Same", "B": "Same", "dim": "d", "regret": "R_T", "Box(dim=10)": "large"}
    lines = table(by_dim, labels=labels, bold={"messages": "lower"}).splitlines()
    assert r"{R\_T $\pm$ s.e.}" in lines[2]
    assert lines[4].startswith("Algorithm & d = 2 & large &")
    assert lines[7] == r"Same & $5.0 \pm 1.0$ & $7.0 \pm 1.0$ & $\mathbf{4}$ & $\mathbf{4}$ \\"
    assert "mathbf" not in table(by_dim, bold=False)
    assert '"large","Same",' in table(by_dim, format="csv", labels=labels)


def test_an_entry_that_failed_more_often_is_not_the_best(make_result):
    result = make_result({"A": ([1, 1, 1], 0), "B": ([4, 5, 6], 0)}, failed=[("A", 0)])
    result["regret"][0, 1] = 2
    assert ["mathbf" in line for line in table(result).splitlines()[4:6]] == [False, True]


def test_a_tuned_result_shows_the_cost_that_it_was_tuned_under(swept_result):
    sweep = swept_result.sel(algorithm=swept_result["family"] == "F")
    lines = table(fb.best(sweep, 1, at_most={"bits": 10**5}), labels={"F": "Ours"}).splitlines()
    assert lines[2].endswith(r"s.e. & Bits \\")
    assert lines[4] == r"Ours, alpha=1 & $24$ & $31{,}680$ \\"
    assert table(fb.front(sweep)).splitlines()[2].endswith(r"s.e. & Scalars \\")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_any_names_compile(make_result, tmp_path):
    names = [f"{char}x{char}{char}" for char in string.punctuation + "\0\x7f\n\u0394\u03c1\u2264"]
    one = make_result({name: ([1, 2 + number], 8) for number, name in enumerate(names)})
    many = along("env", dict.fromkeys(["[a]", r"\end{tabular}", "50%"], one), {})
    tables = [table(x) for x in (one, many, summary(many), compare(one, names[0]))]
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "all.tex").write_text("\n\n".join([start, *tables, r"\end{document}"]))
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "all.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-1000:]


@pytest.mark.parametrize(
    ("value", "error", "cell"),
    [
        (np.nan, np.nan, "--"),
        (1234.56, np.nan, "$1{,}235$"),
        (0.00012345, 0.0, r"$0.000123 \pm 0$"),
        (-0.001, 2.0, r"$0.0 \pm 2.0$"),
        (np.inf, np.nan, r"$\infty$"),
    ],
)
def test_latex_numbers(value, error, cell):
    assert table(pd.DataFrame({"x": [value], "x_se": [error]})).splitlines()[4] == rf"{cell} \\"


@pytest.mark.parametrize(
    ("label", "escaped"),
    [
        ("5% & $a_b$ #1", r"5\% \& \$a\_b\$ \#1"),
        (r"\input{x}", r"\textbackslash{}input\{x\}"),
        ("~^<", r"\textasciitilde{}\textasciicircum{}\textless{}"),
        ("[1] a--b\n\nc", "{[}1{]} a-{}-b c"),
        ("\N{GREEK SMALL LETTER LAMDA}=1", r"$\lambda$=1"),
        ("1000", "1000"),
    ],
)
def test_latex_labels_stay_text(make_result, label, escaped):
    frame = summary(make_result({label: ([1], 0)}))[["seeds"]]
    assert table(frame).splitlines()[4] == rf"{escaped} & $1$ \\"


def test_csv_keeps_every_digit(result):
    frame = compare(result, "B")
    header, row = csv.reader(table(frame, format="csv").splitlines(), quoting=csv.QUOTE_NONNUMERIC)
    assert header == ["algorithm", *frame]
    assert row == ["A", *frame.loc["A"]]


def test_csv_labels_never_become_formulas():
    formulas, plain = ["=1+1", "+a", "-a", "@a", " \t=a"], ['a,"b"', "a\r=b", "größe=1"]
    frame = pd.DataFrame({"=x": -1.5, "note": "=2"}, index=formulas + plain)
    header, *rows = csv.reader(io.StringIO(table(frame, format="csv"), newline=""))
    assert header == ["", "'=x", "note"]
    assert rows == [[label, "-1.5", "'=2"] for label in [f"'{f}" for f in formulas] + plain]


@pytest.mark.parametrize(("name", "format"), [("a.csv", "csv"), ("a.TEX", "latex")])
def test_the_suffix_picks_the_format(result, tmp_path, name, format):
    table(summary(result), tmp_path / name)
    assert (tmp_path / name).read_text() == table(summary(result), format=format)


def test_table_refuses(result, tmp_path):
    with pytest.raises(ValueError, match=r"such as summary\(result\)"):
        table(result["regret"])
    with pytest.raises(ValueError, match="did you mean 'regret'"):
        table(result, bold={"regrets": "lower"})
    with pytest.raises(ValueError, match="lower, higher"):
        table(result, bold={"regret": "min"})
    with pytest.raises(ValueError, match="labels must map"):
        table(result, labels=["A"])
    with pytest.raises(ValueError, match=r"\.tex or \.csv"):
        table(summary(result), tmp_path / "result.nc")
    with pytest.raises(ValueError, match="format"):
        table(summary(result), format="html")
    with pytest.raises(ValueError, match=r"'csv' does not fit .* \.tex"):
        table(summary(result), tmp_path / "table.tex", format="csv")
    with pytest.raises(ValueError, match="rename the frame's columns"):
        table(summary(result)[["regret", "regret"]])


def test_labels_hold_mathematics_on_request_and_a_typo_is_named(result):
    labels = {"A": r"5% at $\alpha_1$ for \$2", "regret": "$R_T$", "dim": "$d$"}
    result = swept("dim", {2: result, 3: result})
    text = table(result, labels=labels, math=True)
    assert all(x in text for x in (r"5\% at $\alpha_1$ for \$2 &", "{$R_T$ ", "$d$ = 2"))
    assert r"\alpha" not in table(result, labels=labels)
    with pytest.warns(UserWarning, match=r"labels has no use for \['Gird'\]"):
        table(result, labels={"Gird": "x"})
