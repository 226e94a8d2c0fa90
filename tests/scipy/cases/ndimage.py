import numpy as np
from scipy import ndimage as nd

MODES = "reflect", "constant", "nearest", "mirror", "wrap", "grid-wrap", "grid-constant"
PLACES = np.array(
    [
        [-7.3, -1.2, -0.3, 0.6, 2.2, 4.7, 5.3, 6.8, 19.1],
        [1.3, 3.1, 0.2, -0.6, 2.7, 1.4, 4.2, 5.6, 9.7],
    ]
)


def image(x):
    return np.sin(np.outer(x, np.arange(1.0, 6)))


def sampled(mode):
    def case(x):
        places = PLACES + 0.05 * x[:2, None]
        return [
            nd.map_coordinates(image(x), places, order=k, mode=mode, cval=0.3) for k in (0, 1, 2, 3)
        ]

    case.__name__ = f"map_coordinates {mode}"
    return case


def into_output(x):
    out = np.empty((6, 5))
    nd.uniform_filter(image(x), 3, out)
    return out


CASES = [
    lambda x: [nd.gaussian_filter(image(x), (1.5, 0.7), mode=mode, cval=0.3) for mode in MODES[:5]],
    lambda x: nd.gaussian_filter(image(x), x[0]),
    lambda x: [nd.gaussian_filter1d(x, x[1], order=2), nd.gaussian_filter1d(image(x), 0.9, 0, 1)],
    lambda x: [nd.gaussian_laplace(image(x), 0.8), nd.gaussian_gradient_magnitude(image(x), 1.0)],
    lambda x: [nd.uniform_filter(image(x), (4, 3), mode=mode, origin=(1, 0)) for mode in MODES[:5]],
    lambda x: nd.uniform_filter1d(x, 9),
    into_output,
    lambda x: [
        f(image(x), x.reshape(2, 3), mode="constant", cval=x[0])
        for f in (nd.convolve, nd.correlate)
    ],
    lambda x: [f(image(x), x[:4], 0, origin=-1) for f in (nd.convolve1d, nd.correlate1d)],
    lambda x: [
        f(image(x))
        for f in (nd.laplace, nd.sobel, nd.prewitt, nd.spline_filter, nd.spline_filter1d)
    ],
    *map(sampled, MODES),
    lambda x: [nd.map_coordinates(x, PLACES[:1] * x[0], order=k, mode="mirror") for k in (4, 5)],
    lambda x: [
        nd.shift(image(x), x[:2], mode=mode) for mode in ("constant", "nearest", "grid-wrap")
    ],
    lambda x: [nd.shift(x, -x[0], order=1), nd.zoom(image(x), 1.5, order=1)],
    lambda x: nd.affine_transform(
        image(x), x[:4].reshape(2, 2), x[4:] + 0.013, order=2, mode="mirror"
    ),
]
