"""CSV and Parquet give the library's model and results, or an error that names the cause."""

import csv
import gzip
import re
import unicodedata
from decimal import Decimal
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import sdrx
from sdrx.cli import results
from sdrx.cli.advice import reworded
from sdrx.engine import batch, parquet
from tests.cli.common import assert_refused, assert_saved, run

rng = np.random.default_rng(8)
N = 90
TABLE = pd.DataFrame(
    {
        "region": rng.choice(["Åre", "Zoë", "Lyon, Est"], N),
        "age": rng.integers(20, 70, N),
        "income": (1500 + 900 * rng.standard_normal(N)).round(2),
        "union": rng.random(N) < 0.4,
    }
)
TABLE["wage"] = (TABLE.age / 10 + TABLE.income / 900 + rng.standard_normal(N)).round(3)
DATES = pd.date_range("2023-11-02", periods=N, name="day")
CLEAN = TABLE.to_csv(index=False)
HEADER, *ROWS = CLEAN.splitlines()
FIT = "fit wage.csv -y wage -m sir --link linear -o model.nc"


@pytest.fixture(scope="module")
def model():
    return sdrx.fit(TABLE, "wage", method="sir", link="linear")


def lines(*rows):
    return "\n".join(rows) + "\n"


def save(content, name="wage.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())


def with_cell(value, column="income", row=4):
    table = TABLE.astype({column: object})
    table.loc[row, column] = value
    return table.to_csv(index=False)


def save_parquet(table, folder="wage", files=3):
    Path(folder).mkdir()
    for i, rows in enumerate(np.array_split(np.arange(len(table)), files)):
        table.iloc[rows].to_parquet(f"{folder}/part{5 * i}.parquet", index=False)


GROUPED = TABLE.assign(income=TABLE.income.map("{:,.2f}".format))
EUROPEAN = GROUPED.assign(income=GROUPED.income.str.translate(str.maketrans(",.", ".,")))
SAVED = {
    "clean": (CLEAN, ""),
    "semicolons": (TABLE.to_csv(index=False, sep=";"), ""),
    "spaces": (TABLE.to_csv(index=False, sep=" "), ""),
    "quoted": (TABLE.to_csv(index=False, quoting=csv.QUOTE_ALL), ""),
    "row names": (TABLE.to_csv(), ""),
    "Excel's UTF-8": (CLEAN.replace("\n", "\r\n").encode("utf-8-sig"), ""),
    "Excel's Unicode text": (TABLE.to_csv(index=False, sep="\t").encode("utf-16"), ""),
    "Windows": (CLEAN.encode("cp1252"), ""),
    "old Mac": (CLEAN.replace("\n", "\r").encode("mac_roman"), "--encoding mac_roman"),
    "decomposed accents": (unicodedata.normalize("NFD", CLEAN), ""),
    "title": (lines("Wages, by region", "", HEADER, *ROWS), ""),
    "padded title": (lines("Wages,,,,", ",,,,", "Who,,Pay,,", HEADER, *ROWS), ""),
    "gaps and notes": (lines(HEADER, *ROWS[:5], " ", ",,,,", *ROWS[5:], "", "Source: us"), ""),
    "totals": (lines(HEADER, *ROWS, f"All,{TABLE.age.sum()},{TABLE.income.sum()},,"), ""),
    "padded cells": (re.sub(r",(?! Est)", ", ", CLEAN).replace("\n", " ,\n"), ""),
    "capitals": (lines(HEADER.replace("wage", "WAGE"), *ROWS), ""),
    "minus signs": (CLEAN.replace("-", "\N{MINUS SIGN}"), ""),
    "thousands": (GROUPED.to_csv(index=False), "--decimal point"),
    "decimal commas": (EUROPEAN.to_csv(index=False, sep=";", decimal=","), "--decimal comma"),
    "dates": (TABLE.set_axis(DATES).to_csv(date_format="%d.%m.%Y"), ""),
    "serial dates": (TABLE.assign(Date=45000 + np.arange(N)).to_csv(index=False), ""),
    "names": (TABLE.assign(id=TABLE.index.map("p{}".format)).to_csv(index=False), "--index id"),
    "remarks": (TABLE.assign(note=["ask"] + [""] * (N - 1)).to_csv(index=False), "--drop note"),
}


@pytest.mark.filterwarnings("ignore:.*(was read as|holds the totals)")
@pytest.mark.parametrize("name", SAVED)
def test_a_csv_as_people_save_it_gives_the_same_model(name, model):
    content, words = SAVED[name]
    save(content)
    run(f"{FIT} {words}")
    assert_saved(model)
    assert list(sdrx.load("model.nc").basis.feature) == list(model.basis.feature)
    run(f"predict model.nc wage.csv -o out.csv {words}")
    np.testing.assert_allclose(pd.read_csv("out.csv").prediction, model.predict(TABLE))


AMBIGUOUS = TABLE.assign(day=[f"0{1 + i % 9}/0{1 + i // 10}/2024" for i in range(N)])
SPOILT = {
    "is empty": "",
    "no rows of data": lines(HEADER),
    "Add a row of names": lines(*ROWS),
    "Row 6 of {path} has '#DIV/0!' in the column 'income'": with_cell("#DIV/0!"),
    "has '(12.5)'": with_cell("(12.5)"),
    "'ZOË' in the column 'region', where other rows have 'Zoë'": with_cell("ZOË", "region"),
    "Row 6 of {path} has 'Åre.'": with_cell("Åre.", "region"),
    "where other rows have 'Lyon, Est'": with_cell("Lyon,  Est", "region"),
    "spell them alike": with_cell("\N{FULLWIDTH LATIN CAPITAL LETTER Z}oë", "region"),
    "If that row holds units": lines(HEADER, ",years,EUR,,EUR", *ROWS),
    "--decimal comma": TABLE.to_csv(index=False, sep=";", decimal=","),
    "--decimal point": GROUPED.to_csv(index=False),
    "Row 3 of {path} has a value after the column 'wage'": lines(HEADER, ROWS[0], "a,b,1,2,3,4"),
    "stray quote": lines(HEADER, '"Oslo,1,2,True,3'),
    "two columns called 'age'": lines(HEADER.replace("income", "age"), *ROWS),
    "--missing drop_samples": with_cell("n/a"),
    "--date-format '%d/%m/%Y' or": AMBIGUOUS.to_csv(index=False),
    "name it with --index": TABLE.assign(id=TABLE.index.map("p{}".format)).to_csv(index=False),
    "Save the sheet as CSV": b"PK\x03\x04",
}


@pytest.mark.parametrize("message", SPOILT)
def test_a_doubtful_csv_is_refused_with_its_cause(message, capsys):
    save(SPOILT[message])
    assert_refused(FIT, message.format(path=Path("wage.csv").absolute()), capsys)


def test_the_form_of_dates_can_be_given():
    save(AMBIGUOUS.to_csv(index=False))
    run(FIT + " --date-format %d/%m/%Y")
    run("transform model.nc wage.csv -o out.csv --date-format %d/%m/%Y")
    assert pd.read_csv("out.csv").day[1] == "2024-01-02"


def test_a_csv_too_large_to_hold_points_to_parquet(capsys):
    save(gzip.compress(b"1,2\n" * 2**20), "large.csv.gz")
    with dask.config.set({"sdrx.memory-limit": "10MB"}):
        assert_refused("fit large.csv.gz -m pca -o model.nc", "Save it as Parquet", capsys)


@pytest.mark.parametrize("source", ["wage", "'wage/*.parquet'", "one.parquet", "'wage*.csv'"])
@pytest.mark.parametrize("output", ["out.csv", "out.parquet", "out.tsv.gz", "out.nc"])
def test_tables_in_and_out(source, output, model, monkeypatch):
    monkeypatch.setattr(batch, "SLAB_BYTES", 400)
    monkeypatch.setattr(results, "_CELLS", 50)
    table = TABLE.assign(id=[f"{i:03}" for i in range(N)], day=DATES.date)
    save_parquet(table.assign(income=[Decimal(f"{v:.2f}") for v in TABLE.income]))
    table.set_index("id").to_parquet("one.parquet")
    table[:40].to_csv("wage2.csv", index=False)
    table[40:].iloc[:, ::-1].to_csv("wage10.csv", index=False)
    run(f"fit {source} --index id -y wage -m sir --link linear -o model.nc")
    assert_saved(model)
    for command in ("predict", "transform"):  # the second replaces the first
        run(f"{command} model.nc {source} --index id -o {output}")
    if output == "out.nc":
        found = xr.load_dataset(output)
        scores = found.scores
    else:
        options = {"sep": "\t" if "tsv" in output else ",", "dtype": {"id": str}}
        found = pd.read_parquet(output) if "parquet" in output else pd.read_csv(output, **options)
        assert list(found) == ["id", "day", "score_1", "score_2"]
        scores = found.iloc[:, 2:]
    np.testing.assert_allclose(scores, model.transform(TABLE), atol=1e-9)
    assert found.id.values.tolist() == table.id.tolist()
    assert pd.to_datetime(found.day.values).tolist() == DATES.tolist()


def test_parquet_on_a_scheduler(_cluster, model):
    save_parquet(TABLE.assign(day=DATES))
    where = f"--scheduler {_cluster.scheduler_address}"
    run(f"fit wage -y wage -m sir --link linear -o model.nc {where}")
    run(f"predict model.nc wage -o out.parquet {where}")
    np.testing.assert_allclose(pd.read_parquet("out.parquet").prediction, model.predict(TABLE))


@pytest.mark.parametrize("source", ["wage.csv", "wage"])
def test_class_codes_and_coded_predictors(source):
    table = TABLE.assign(region=pd.factorize(TABLE.region)[0], wage=(TABLE.wage // 3).astype(int))
    table = table[table.wage.between(1, 2)]
    save(table.to_csv(index=False))
    save_parquet(table)
    run(f"fit {source} -y wage --classes --categorical region -m sir --link linear -o model.nc")
    coded = table.astype({"region": "category"})
    assert_saved(model := sdrx.fit(coded, "wage", classes=True, method="sir", link="linear"))
    run(f"predict model.nc {source} -o out.csv")
    assert pd.read_csv("out.csv").prediction.tolist() == model.predict(coded).values.tolist()
    run(f"predict model.nc {source} -o out.csv --result probability")
    assert list(pd.read_csv("out.csv")) == ["probability_1", "probability_2"]


@pytest.mark.parametrize("column", ["region", "wage"])
def test_categories_that_differ_only_in_case_can_be_kept_apart(column, capsys):
    table = TABLE.assign(**{column: np.array(["aa", "Aa", "AA"])[TABLE.age // 25]})
    save(table.to_csv(index=False))
    assert_refused(FIT, "--categorical", capsys)
    run(f"{FIT} --categorical {column}")
    assert_saved(model := sdrx.fit(table, "wage", method="sir", link="linear"))
    run("predict model.nc wage.csv -o out.csv")
    expected = pd.Series(model.predict(table).values, name="prediction")
    pd.testing.assert_series_equal(pd.read_csv("out.csv").prediction, expected)


def test_levels_stay_text_in_a_new_file_that_has_only_digits():
    table = TABLE.assign(region=np.resize(["1", "2", "5+"], N))
    save(table.to_csv(index=False))
    run(f"{FIT} --categorical region")
    save(table[:2].to_csv(index=False), "new.csv")
    run("predict model.nc new.csv -o out.csv")
    expected = sdrx.fit(table, "wage", method="sir", link="linear").predict(table[:2])
    np.testing.assert_allclose(pd.read_csv("out.csv").prediction, expected)


def test_text_stays_text_in_a_spreadsheet():
    names = np.resize(["=1+1", "+1+1", "-1+1", "@SUM(A1)", 'a "b", c', "'=2", "é"], N)
    ids = [f"{name}{i}" for i, name in enumerate(names)]
    table = TABLE.assign(**{"=id": ids, "wage": np.where(TABLE.wage > 6, "=HIGH()", "-low")})
    table.loc[3, "income"] = np.nan
    save_parquet(table)
    run("fit wage --index =id -y wage -m sir --link linear --missing drop_samples -o model.nc")
    run("predict model.nc wage --index =id -o out.csv")
    with open("out.csv", encoding="utf-8-sig") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=id", "prediction"]
    assert {row[1] for row in rows} == {"'=HIGH()", "'-low", ""}
    assert [row[0] for row in rows[:6]] == [*("'" + i for i in ids[:4]), ids[4], "'" + ids[5]]
    assert Path("out.csv").read_bytes().startswith(b"\xef\xbb\xbf")


def test_a_table_of_the_users_is_never_replaced(capsys):
    save(CLEAN)
    save_parquet(TABLE)
    TABLE.assign(prediction=1).to_csv("mine.csv", index=False)
    TABLE.assign(prediction=1).to_parquet("mine.parquet")
    run(FIT)
    for output in ("wage.csv", "mine.csv", "mine.parquet"):
        assert_refused(f"predict model.nc wage.csv -o {output}", "left alone", capsys)
    assert_refused("predict model.nc wage -o wage/out.parquet", "would change the input", capsys)


@pytest.mark.parametrize("source", ["x.csv", "wage"])
def test_y_from_another_table(source, model, capsys):
    x, y = TABLE.drop(columns="wage").assign(id=7 * np.arange(N), day=DATES), TABLE[["wage"]]
    save(x.to_csv(index=False), "x.csv")
    save_parquet(x)
    line = f"fit {source} -y wage --y-from y.csv -m sir --index id -o model.nc"
    for content in (y, y.assign(id=x.id)[::-1], y.assign(day=DATES, id=x.id)[::-1]):
        save(content.to_csv(index=False), "y.csv")
        run(line)
        assert_saved(model)
    save(y[1:].to_csv(index=False), "y.csv")
    assert_refused(line, "same length", capsys)


def test_a_field_gives_a_row_for_each_sample():
    field = xr.DataArray(
        rng.standard_normal((N, 2, 3)), {"day": DATES, "member": ["a", "b"], "lat": [1, 2, 3]}
    )
    field.rename("t").to_netcdf("field.nc")
    run("fit field.nc --dim day --dim member -m pca -o model.nc")
    run("transform model.nc field.nc -o out.csv --chunks day=40")
    found = pd.read_csv("out.csv", parse_dates=["day"]).set_index(["day", "member"])
    expected = sdrx.load("model.nc").transform(field)
    np.testing.assert_allclose(found.score_2.to_xarray(), expected.sel(component=2), atol=1e-12)


@pytest.mark.parametrize(
    ("words", "options"),
    [
        ("", {}),
        ("--folds 3 --gap 4 --metric rmse", {"folds": 3, "gap": 4, "metric": "rmse"}),
        ("--folds region", {"folds": "region"}),
        ("--folds day.month --link linear", {"folds": "day.month", "link": "linear"}),
    ],
)
@pytest.mark.parametrize("source", ["wage.csv", "wage"])
def test_cv_prints_the_librarys_scores_and_writes_its_predictions(source, words, options, capsys):
    table = TABLE.set_axis(DATES)
    save(table.to_csv())
    save_parquet(table.reset_index())
    run(f"cv {source} -y wage -m pls -m pcr --n-components 1,2 -o held.csv {words}")
    expected = sdrx.cross_validate(
        table, "wage", method=["pls", "pcr"], n_components=[1, 2], predictions=True, **options
    )
    printed = [line.split() for line in capsys.readouterr().out.splitlines()[2:]]
    assert [row[:2] for row in printed] == [[m, d] for m in ("pls", "pcr") for d in "12"]
    scores = [float(row[2]) for row in printed]
    np.testing.assert_allclose(scores, expected.pooled_score.values.ravel(), atol=1e-3)
    held = pd.read_csv("held.csv")
    np.testing.assert_allclose(held.observed, TABLE.wage)
    np.testing.assert_allclose(held.prediction_pcr_2, expected.prediction[1, 1])


def test_cv_of_classes():
    table = TABLE.assign(wage=np.where(TABLE.wage > 6, "high", "low"))
    save(table.to_csv(index=False))
    expected = sdrx.cross_validate(table, "wage", method="sir", predictions=True)
    for output in ("held.parquet", "held.nc"):
        run(f"cv wage.csv -y wage -m sir -o {output}")
    held = pd.read_parquet("held.parquet")
    assert list(held) == ["observed", "prediction", "probability_high", "probability_low"]
    np.testing.assert_allclose(held.iloc[:, 2:], expected.probability[0, 0])
    np.testing.assert_allclose(xr.load_dataset("held.nc").score, expected.score)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Pass ridge= or max_rank=.", "Pass --ridge or --max-rank."),
        ('Try missing="drop_samples".', "Try --missing drop_samples."),
        ("Use standardize=False, ridge=0.5.", "Use --no-standardize, --ridge 0.5."),
        ("x's rank is low. Lower n_components.", "x's rank is low. Lower --n-components."),
        ("'max_rank' in max_rank.nc at time=3", "'max_rank' in max_rank.nc at time=3"),
    ],
)
def test_advice_is_in_the_commands_own_terms(message, expected):
    assert reworded(message) == expected


def test_intervals_and_the_probabilities_of_bins(model):
    save(CLEAN)
    run(FIT)
    run("predict model.nc wage.csv -o out.csv --result interval --level 0.8")
    found = pd.read_csv("out.csv")
    assert list(found) == ["interval_lower", "interval_upper"]
    np.testing.assert_allclose(found, model.predict_interval(TABLE, level=0.8))
    for output in ("out.nc", "out.csv"):
        run(f"predict model.nc wage.csv -o {output} --result probability --edges 5,7")
    np.testing.assert_allclose(pd.read_csv("out.csv"), model.predict_proba(TABLE, edges=[5, 7]))


def test_parquet_in_folders_by_value_and_in_many_row_groups(monkeypatch, capsys):
    monkeypatch.setattr(parquet, "_PARTITION_BYTES", 600)
    TABLE.to_parquet("wage", partition_cols=["region"], row_group_size=7)
    Path("wage/_SUCCESS").touch()
    run("fit wage -y wage -m ols -o model.nc")
    expected = sdrx.fit(TABLE, "wage", method="ols").predict(TABLE)
    np.testing.assert_allclose(sdrx.load("model.nc").predict(TABLE), expected)
    TABLE[["age", "wage"]].to_parquet("wage/region=Zz.parquet")
    assert_refused("fit wage -y wage -m ols -o model.nc", "has the column 'income'", capsys)


def test_tables_at_urls(model, tmp_path):
    TABLE.to_parquet(f"memory://{tmp_path}/wage.parquet")
    TABLE.to_csv(f"memory://{tmp_path}/wage.csv")
    for name in ("wage.parquet", "wage.csv"):
        run(FIT.replace("wage.csv", f"memory://{tmp_path}/{name}"))
        run(f"predict model.nc memory://{tmp_path}/{name} -o memory://{tmp_path}/out.csv")
        found = pd.read_csv(f"memory://{tmp_path}/out.csv")
        np.testing.assert_allclose(found.prediction, model.predict(TABLE))


def test_local_midnights_keep_their_days():
    days = pd.date_range("2024-02-01", periods=N, tz="Europe/Oslo", name="day")
    save(TABLE.set_axis(days).to_csv())
    run(FIT)
    run("predict model.nc wage.csv -o out.csv")
    found = pd.DatetimeIndex(pd.read_csv("out.csv").day)
    assert (found == days).all() and (found.date == days.date).all()


def test_features_are_selected_and_bent():
    save(CLEAN)
    run(f"{FIT} --select 1")
    assert_saved(sdrx.fit(TABLE, "wage", method="sir", link="linear", select=1))
    run(f"{FIT} --steps splines --select")
    options = {"method": "sir", "link": "linear", "select": True, "steps": [sdrx.steps.Splines()]}
    expected = sdrx.fit(TABLE, "wage", **options).predict(TABLE)
    np.testing.assert_allclose(sdrx.load("model.nc").predict(TABLE), expected)


def test_the_default_method_is_auto(capsys):
    save(CLEAN)
    run("fit wage.csv -y wage -o model.nc")
    expected = sdrx.fit(TABLE, "wage").predict(TABLE)
    np.testing.assert_allclose(sdrx.load("model.nc").predict(TABLE), expected, rtol=1e-6)
    run("cv wage.csv -y wage --folds 2")
    assert "auto" in capsys.readouterr().out
