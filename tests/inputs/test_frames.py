"""Tables of Polars, Arrow and Dask give what those of pandas give."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sdrx

RNG = np.random.default_rng(0)
NUMBERS = pd.DataFrame({"year": RNG.integers(2000, 2010, 240), "age": RNG.normal(40, 10, 240)})
NUMBERS["hours"] = RNG.normal(size=240).astype("f4")
NUMBERS["wage"] = NUMBERS.age + 3 * NUMBERS.hours + RNG.normal(size=240)
MIXED = NUMBERS.assign(job=RNG.choice(["cook", "clerk", "pilot"], 240), union=RNG.random(240) < 0.3)
KINDS = {
    "pandas": lambda frame: frame,
    "nullable": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "polars": pl.from_pandas,
    "lazy polars": lambda frame: pl.from_pandas(frame).lazy(),
    "arrow": lambda frame: pa.Table.from_pandas(frame, preserve_index=False),
    "dask": lambda frame: dd.from_pandas(frame, npartitions=3, sort=False),
}


def least_squares(frame):
    x = pd.get_dummies(frame.drop(columns="wage")).assign(one=1).to_numpy(float)
    return x @ np.linalg.lstsq(x, frame.wage, rcond=1e-12)[0]


@settings(max_examples=40)
@given(st.integers(0, 2**16), st.booleans(), *[st.sampled_from(list(KINDS))] * 2, st.booleans())
def test_any_order_and_any_kind_of_table_predict_alike(seed, mixed, fitted, new, by_name):
    rng, frame = np.random.default_rng(seed), MIXED if mixed else NUMBERS
    train, test = (frame.iloc[rng.permutation(240), rng.permutation(frame.shape[1])] for _ in "ab")
    table = KINDS[fitted](train)
    y = "wage" if by_name or fitted == "lazy polars" else table["wage"]
    y = table.select(["wage"]) if fitted == "arrow" and not by_name else y
    predicted = sdrx.fit(table, y, method="ols").predict(KINDS[new](test))
    np.testing.assert_allclose(predicted, least_squares(frame)[test.index], atol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_a_missing_column_or_value_is_named(kind):
    model = sdrx.fit(KINDS[kind](NUMBERS), "wage", method="ols")
    with pytest.raises(sdrx.InputError, match=r"lacks.*'age'"):
        model.predict(KINDS[kind](NUMBERS.drop(columns="age")))
    holed = MIXED.assign(job=MIXED.job.mask(MIXED.index == 100))
    with pytest.raises(sdrx.InputError, match=r"sample=100 for the feature 'job"):
        sdrx.fit(KINDS[kind](holed), "wage", method="ols")


@pytest.mark.parametrize("kind", ["polars", "arrow", "dask"])
@pytest.mark.parametrize("kept_rows", [0, 1000])
def test_columns_serve_as_classes_weights_and_folds(kind, kept_rows, monkeypatch):
    monkeypatch.setattr("sdrx.engine.frames._KEPT_ROWS", kept_rows)
    frame = MIXED.assign(w=np.arange(240.0), job=MIXED.job.astype("category"))
    for y, folds in ("job", "union"), ("union", "job"):
        options = {"method": "sir", "sample_weight": "w", "link": "linear", "folds": folds}
        found, expected = (
            sdrx.cross_validate(x, y, **options) for x in (KINDS[kind](frame), frame)
        )
        np.testing.assert_allclose(found.pooled_score, expected.pooled_score)


def test_rows_without_labels_pair_by_position():
    shuffled = NUMBERS.sample(frac=1, random_state=0)
    x = pl.from_pandas(shuffled.drop(columns="wage"))
    predicted = sdrx.fit(x, shuffled.wage, method="ols").predict(x)
    np.testing.assert_allclose(predicted, least_squares(shuffled), atol=1e-6)
    with pytest.raises(sdrx.InputError, match="same length"):
        sdrx.fit(x, shuffled.wage[1:], method="ols")


def test_a_dask_index_pairs_by_label_and_labels_the_results():
    frame = NUMBERS.set_index(pd.date_range("2000", periods=240, name="day"))
    x = dd.from_pandas(frame.drop(columns="wage"), npartitions=4)
    predicted = sdrx.fit(x, frame.wage[::-1], method="ols").predict(x)
    assert predicted.indexes["day"].equals(frame.index)
    np.testing.assert_allclose(predicted, least_squares(frame), atol=1e-6)


@pytest.fixture
def parquet(tmp_path):
    for i in range(9):
        MIXED[i * 27 : i * 27 + 27].to_parquet(tmp_path / f"{i}.parquet", index=False)
    return dd.read_parquet(tmp_path)


@pytest.mark.parametrize("kept_rows", [0, 1000])
def test_parquet_is_read_once_and_results_stay_lazy(parquet, kept_rows, monkeypatch):
    from dask.dataframe.io.parquet.arrow import ArrowDatasetEngine

    read, seen = ArrowDatasetEngine.read_partition, []

    def counted(fs, pieces, columns, *args, **options):
        seen.extend(columns)
        return read(fs, pieces, columns, *args, **options)

    monkeypatch.setattr("sdrx.engine.frames._KEPT_ROWS", kept_rows)
    monkeypatch.setattr(ArrowDatasetEngine, "read_partition", counted)
    scores = sdrx.fit(parquet, "wage", method="sir").transform(parquet)
    assert seen.count("age") == 9
    assert scores.chunks[0] == (27,) * 8 + (24,)
    np.testing.assert_allclose(scores, sdrx.fit(MIXED, "wage", method="sir").transform(MIXED))


def test_one_pass_measures_x_and_y_from_one_frame():
    seen = []
    lazy = dd.from_map(lambda i: seen.append(i) or NUMBERS[i : i + 80], [0, 80, 160], meta=NUMBERS)
    model = sdrx.fit(lazy[["year", "age"]], lazy.wage, method="ols")
    assert len(seen) == 2 * 3
    expected = sdrx.fit(NUMBERS[["year", "age"]], NUMBERS.wage, method="ols")
    np.testing.assert_allclose(model.coefficients, expected.coefficients)


def test_filtered_and_joined_dask_frames(parquet):
    extra = pd.DataFrame({"year": np.arange(2000, 2010), "rate": np.arange(10.0) ** 2})
    lazy = parquet[parquet.age > 30].merge(dd.from_pandas(extra, npartitions=4), broadcast=False)
    frame = MIXED[MIXED.age > 30].merge(extra)
    predicted = sdrx.fit(lazy, "wage", method="ols").predict(frame)
    np.testing.assert_allclose(predicted, least_squares(frame), atol=1e-6)


def test_a_dask_frame_whose_rows_move_is_refused():
    rng = np.random.default_rng(0)
    part = dask.delayed(lambda: NUMBERS.iloc[rng.permutation(240)].reset_index(drop=True))()
    with pytest.raises(sdrx.InputError, match="persist"):
        sdrx.fit(dd.from_delayed([part], meta=NUMBERS[:0]), "wage", method="ols")


def test_parquet_on_a_cluster(parquet, client):
    for table in parquet, parquet.persist():
        predicted = sdrx.fit(table, "wage", method="ols").predict(table)
        np.testing.assert_allclose(predicted, least_squares(MIXED), atol=1e-6)


def test_empty_partitions():
    parts = [dd.from_pandas(part) for part in (MIXED[:0], MIXED[:100], MIXED[:0], MIXED[100:])]
    table = dd.concat(parts)
    predicted = sdrx.fit(table, "wage", method="ols").predict(table)
    np.testing.assert_allclose(predicted, least_squares(MIXED), atol=1e-6)
