"""From a table with a categorical column and missing responses to a dimension, tests and plots.

    python docs/examples/table.py OUTPUT_FOLDER

The table is the diabetes study that scikit-learn ships: ten measurements on 442 patients, and the
progression of the disease a year later. It is complete, so this script blanks every tenth response.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
from sklearn.datasets import load_diabetes

import sdrx

SERUM = {
    "s1": "cholesterol",
    "s2": "ldl",
    "s3": "hdl",
    "s4": "chol/hdl",
    "s5": "ltg",
    "s6": "glucose",
}


def load():
    table = load_diabetes(as_frame=True, scaled=False).frame
    table = table.rename(columns={**SERUM, "target": "progression"})
    table["sex"] = table["sex"].astype(int).astype("category")
    table.loc[::10, "progression"] = None
    return table


def draw(model, table, dimension, scores, path):
    figure, axes = plt.subplots(2, 3, figsize=(13, 7), layout="constrained")
    sdrx.plot.dimension(dimension, ax=axes[0, 0])
    sdrx.plot.cross_validation(scores, ax=axes[0, 1])
    model.plot.directions(ax=axes[0, 2])
    model.plot.summary(table, ax=axes[1, 0])
    model.plot.residuals(table, view="mean", ax=axes[1, 1])
    model.plot.residuals(table, view="spread", ax=axes[1, 2])
    figure.savefig(path, dpi=80)
    plt.close(figure)


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    table = load()

    dimension = sdrx.select_dimension(table, "progression", method="sir")
    count = int(dimension.selected)
    print(f"The {dimension.criterion} criterion selects the dimension {count}.\n")

    model = sdrx.fit(table, "progression", method="sir", n_components=count, link="smooth")
    print(model.summary())

    # The levels of a categorical column are tested together.
    tests = sdrx.predictor_tests(table, "progression", method="sir").to_dataframe()
    print("\nDoes each predictor add anything to the others?")
    print(tests[["statistic", "p_value"]].sort_values("p_value").round(4))

    scores = sdrx.cross_validate(
        table, "progression", method=["sir", "dr", "pls"], n_components=[1, 2, 3]
    )
    print(f"\nThe {scores.score.long_name} by method and dimension")
    print(scores.score.mean("fold").to_pandas().round(2))

    # The model predicts for the patients whose response is missing, too.
    table.assign(predicted=model.predict(table)).to_csv(folder / "predictions.csv")
    tests.to_csv(folder / "tests.csv")
    model.save(folder / "table.nc")
    draw(model, table, dimension, scores, folder / "table.png")
    print(f"\nWrote table.nc, tests.csv, predictions.csv and table.png to {folder}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "build/table"))
