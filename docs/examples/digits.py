"""Reduce 8 x 8 images of digits to a few scores with SIR on Dask, and classify from those.

    python docs/examples/digits.py OUTPUT_FOLDER

The images are the optical digits of E. Alpaydin (1998), from the UCI Machine Learning Repository,
as scikit-learn ships them.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import xarray as xr
from sklearn.datasets import load_digits
from sklearn.neighbors import KNeighborsClassifier

import sdrx


def load():
    """The images as a chunked DataArray, with each one's digit as a coordinate."""
    digits = load_digits()
    images = xr.DataArray(digits.images, dims=("image", "row", "column"), name="ink")
    images = images.assign_coords({dim: range(size) for dim, size in images.sizes.items()})
    # Strings are classes. Integers would be taken as a numeric response.
    return images.assign_coords(digit=("image", digits.target.astype(str))).chunk(image=256)


def draw(model, images, path):
    figure = plt.figure(figsize=(10, 4.4), layout="constrained")
    left, right = figure.subfigures(1, 2, width_ratios=(1.15, 1))
    maps = model.plot.patterns(ax=left.subplots(2, 2))
    for ax in maps.flat:
        ax.set(aspect="equal", xticks=[], yticks=[], xlabel="", ylabel="")
    left.suptitle("What each score sees")
    model.plot.summary(images, ax=right.subplots())
    right.suptitle("Held-out images")
    figure.savefig(path, dpi=100)
    plt.close(figure)


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    images = load()
    held_out = images.image % 4 == 0
    train, test = images.sel(image=~held_out), images.sel(image=held_out)

    # Weight 0 leaves out the pixels at the edge that hardly ever have ink.
    inked = (train > 0).sum("image") >= 10
    model = train.sdr.fit("digit", method="sir", n_components=9, feature_weight=inked)
    print(model.summary())

    classifier = KNeighborsClassifier().fit(model.transform(train).values, train.digit.values)
    accuracy = classifier.score(model.transform(test).values, test.digit.values)
    print(f"\nHeld-out accuracy of 5 nearest neighbours on the 9 scores: {accuracy:.3f}")

    model.save(folder / "digits.nc")
    draw(sdrx.load(folder / "digits.nc"), test, folder / "digits.png")
    print(f"Wrote digits.nc and digits.png to {folder}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "build/demo"))
