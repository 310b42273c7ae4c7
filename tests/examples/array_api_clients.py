"""Calls SciPy and scikit-learn with NumPy's arrays and with ours, on the default device, and compares."""

import numpy as np
import sklearn
from scipy import signal, special, stats
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge

import warploom as wl

CALLS = {
    "PCA": lambda x, y, labels: PCA(3, svd_solver="full").fit_transform(x),
    "PCA by covariance": lambda x, y, labels: PCA(3, svd_solver="covariance_eigh").fit_transform(x),
    "Ridge": lambda x, y, labels: Ridge(solver="svd").fit(x, y).predict(x),
    "LDA": lambda x, y, labels: LinearDiscriminantAnalysis().fit(x, labels).predict_proba(x),
    "zscore": lambda x, y, labels: stats.zscore(x),
    "skew": lambda x, y, labels: stats.skew(x),
    "kurtosis": lambda x, y, labels: stats.kurtosis(x),
    "gmean": lambda x, y, labels: stats.gmean(abs(x)),
    "sem": lambda x, y, labels: stats.sem(x),
    "moment": lambda x, y, labels: stats.moment(x, 3),
    "trim_mean": lambda x, y, labels: stats.trim_mean(x, 0.1),
    "rankdata": lambda x, y, labels: stats.rankdata(y),
    "logsumexp": lambda x, y, labels: special.logsumexp(x, axis=1),
    "softmax": lambda x, y, labels: special.softmax(x, axis=1),
    "log_softmax": lambda x, y, labels: special.log_softmax(x, axis=1),
    "vectorstrength": lambda x, y, labels: signal.vectorstrength(y, x[0] + 9)[0],
    "envelope": lambda x, y, labels: signal.envelope(y),
    "hilbert": lambda x, y, labels: signal.hilbert(y),
    "resample": lambda x, y, labels: signal.resample(y, 25),
}


def stay_on_the_device(*_, **__):
    raise AssertionError("an array was copied to the host")


def main():
    sklearn.set_config(array_api_dispatch=True)
    wl.set_default_dtype(wl.float64)
    rng = np.random.default_rng(0)
    x, labels = rng.normal(size=(60, 5)) * np.arange(1, 6), np.arange(60) % 3
    data = x + labels[:, None], x @ rng.normal(size=5), labels
    wl.Array.__array__ = wl.Array.__dlpack__ = stay_on_the_device
    for name, call in CALLS.items():
        got = call(*map(wl.asarray, data))
        assert isinstance(got, wl.Array) and got.device == wl.default_device(), name
        np.testing.assert_allclose(got.numpy(), call(*data), rtol=1e-9, atol=1e-11, err_msg=name)


if __name__ == "__main__":
    main()
