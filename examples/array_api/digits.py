"""Classifies handwritten digits with scikit-learn and SciPy, whose work stays on Warploom's device."""

import os
from pathlib import Path

os.environ["SCIPY_ARRAY_API"] = "1"  # read when SciPy is imported

import scipy.stats
import sklearn
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import warploom as wl

DIGITS = Path(__file__).resolve().parents[1] / "digits"


def main() -> None:
    sklearn.set_config(array_api_dispatch=True)
    labels = wl.load(DIGITS / "digits_labels.npy").astype(wl.int64)
    images = wl.load(DIGITS / "digits_images.npy").astype(wl.float32).reshape(len(labels), -1)
    train, test = slice(0, None, 2), slice(1, None, 2)

    components = PCA(n_components=30, svd_solver="full").fit(images[train]).transform(images)
    features = scipy.stats.zscore(components)
    model = LinearDiscriminantAnalysis().fit(features[train], labels[train])
    predicted = model.predict(features[test])
    print(f"{wl.mean(predicted == labels[test]):.1%} right, on {predicted.device}")


if __name__ == "__main__":
    main()
