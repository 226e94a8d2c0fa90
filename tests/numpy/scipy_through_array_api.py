"""SciPy's own functions under our transforms. It needs SCIPY_ARRAY_API=1 before SciPy's import."""

import sys
import traceback

import numpy as np
import scipy
from scipy import fft, integrate, optimize, signal, special, stats
from scipy.spatial.transform import Rotation

from tests.oracles import check_function, normal

v, w, m = normal(6), normal(6, seed=1), normal(4, 3)

CASES = {
    "logsumexp": (lambda a: (special.logsumexp(a), special.logsumexp(a, 1, keepdims=True)), m),
    "weighted logsumexp": (lambda a, b: special.logsumexp(a, b=b, return_sign=True), v, w),
    "softmax": (lambda a: (special.softmax(a, 0), special.log_softmax(a)), m),
    "ufuncs": (lambda a: (special.erf(a), special.gammaln(a * a), special.xlogy(a, a * a)), v),
    "zscore": (lambda a: (stats.zscore(a), stats.zscore(a, axis=None, ddof=1)), m),
    "pearsonr": (lambda a, b: stats.pearsonr(a, b).statistic, v, w),
    "moments": (lambda a: (stats.skew(a), stats.kurtosis(a), stats.moment(a, 3), stats.sem(a)), v),
    "entropy": (lambda a: (stats.entropy(a * a), stats.gmean(a * a), stats.variation(a)), v),
    "fft": (lambda a: (fft.fft(a), fft.irfft(fft.rfft(a, axis=0), axis=0), fft.fft2(a)), m),
    "fftshift": (fft.fftshift, m),
    "fftconvolve": (lambda a, b: signal.fftconvolve(a, b[:3], mode="same"), v, w),
    "rosen": (lambda a: (optimize.rosen(a), optimize.rosen_der(a)), v),
    "quadrature": (integrate.trapezoid, v),
    "rotation": (lambda a, b: Rotation.from_rotvec(a[:3]).apply(b), v, m),
    "euler angles": (lambda a: Rotation.from_quat(a[:4]).inv().as_euler("xyz"), v),
    "composed rotation": (
        lambda a: (Rotation.from_euler("zyx", a[:3]) * Rotation.from_rotvec(a[3:])).as_matrix(),
        v,
    ),
}
# From 1.18 SciPy looks for NaNs in these with an `if`, which jit and vmap refuse.
BRANCHING = {"moments", "entropy"} if np.lib.NumpyVersion(scipy.__version__) >= "1.18.0" else set()

if __name__ == "__main__":
    np.seterr(all="ignore")  # SciPy computes both sides of many a `where`.
    failed = False
    for name, case in CASES.items():
        try:
            check_function(*case, rtol=1e-10, static_shape=name not in BRANCHING)
        except Exception:
            failed = True
            print(f"--- {name}\n{traceback.format_exc(-6)}")
    sys.exit(failed)
