import numpy as np
from scipy import interpolate as ip

KNOTS, QUERIES = np.array([0, 0.7, 1.1, 2.3, 3.0, 4.2]), np.array([0.1, 0.95, 2.0, 3.9])
TABLE = ip.interp1d(KNOTS, np.sin(KNOTS), "cubic")
SPLINE = ip.CubicSpline(KNOTS, np.cos(KNOTS))
SURFACE = ip.RegularGridInterpolator((KNOTS, KNOTS), np.sin(np.outer(KNOTS, KNOTS)), "cubic")
SMOOTHED = ip.UnivariateSpline(KNOTS, np.sin(KNOTS), s=0.01)
CURVE = ip.splprep([np.sin(KNOTS), np.cos(KNOTS)], s=0)[0]
SHEET = ip.RectBivariateSpline(KNOTS, KNOTS[1:], np.sin(np.outer(KNOTS, KNOTS[1:])), ky=2)


def fitted_beforehand(x):
    wide = 5 * x - 2.5
    tck = ip.splrep(KNOTS, np.cos(KNOTS))
    beyond = [ip.splev(wide, tck, der, ext) for der in (0, 1) for ext in (0, 1, 3)]
    return beyond, SMOOTHED(x[0]), SMOOTHED(x, 2, "raise"), ip.splev(x / 2, CURVE)


def on_a_sheet(x):
    return SHEET.ev(5 * x - 2.5, x), SHEET(np.sort(x), x[1], dx=1), SHEET(x[0], x[1])


def knots(x):
    return KNOTS + 0.05 * x[::-1]


def on_grid(method, **options):
    def case(x):
        values = np.sin(np.outer(x, KNOTS))
        grid = ip.RegularGridInterpolator((knots(x), KNOTS), values, method, **options)
        return grid(np.stack([QUERIES * x[3], QUERIES[::-1]], 1))

    case.__name__ = f"grid {method}"
    return case


def calculus(x):
    spline = ip.CubicSpline(knots(x), x, bc_type="natural")
    derived = spline.derivative(), spline.antiderivative(), spline.antiderivative(2)
    return (
        [each(QUERIES) for each in derived],
        spline(x, 2),
        spline.integrate(x[0], 3 * x[1]),
        spline.c,
    )


def outside(x):
    options = {"bounds_error": False, "fill_value": (x[0], 2.0)}
    filled, extended = (
        ip.interp1d(KNOTS, x, **options),
        ip.interp1d(KNOTS, x, fill_value="extrapolate"),
    )
    return filled(6 * x - 3), extended(6 * x - 3)


CASES = [
    fitted_beforehand,
    on_a_sheet,
    lambda x: [
        ip.interp1d(knots(x), x, kind)(QUERIES * x[3]) for kind in ("linear", "nearest", "previous")
    ],
    lambda x: [
        ip.interp1d(knots(x), x, kind)(QUERIES * x[3]) for kind in ("slinear", "quadratic", "cubic")
    ],
    lambda x: ip.interp1d(KNOTS[::-1], np.outer(x, x), axis=0)(x[0]),
    outside,
    lambda x: [TABLE(x), TABLE(x[0]), SPLINE(x), SURFACE((x[:3], x[3:]))],
    lambda x: ip.CubicSpline(knots(x), np.outer(x, x), axis=1)(QUERIES * x[3]),
    lambda x: ip.CubicSpline(KNOTS, x, bc_type=((1, x[0]), (2, 0.0)))(5 * x),
    lambda x: ip.CubicSpline(knots(x), np.append(x[:5], x[0]), bc_type="periodic")(5 * x),
    calculus,
    lambda x: [
        ip.PchipInterpolator(knots(x), x)(QUERIES * x[3]),
        ip.pchip_interpolate(KNOTS, np.cumsum(x), x),
    ],
    lambda x: [
        ip.Akima1DInterpolator(KNOTS, x)(QUERIES),
        ip.CubicHermiteSpline(knots(x), x, x**2)(QUERIES),
    ],
    lambda x: ip.PPoly(x.reshape(3, 2), [2, x[0], 0])(QUERIES),
    lambda x: [ip.make_interp_spline(knots(x), x, k)(QUERIES * x[3]) for k in (0, 1, 2, 3, 5)],
    lambda x: ip.make_interp_spline(
        knots(x), np.outer(x, x), bc_type=("natural", [(1, x)]), axis=1
    )(QUERIES, 1),
    lambda x: ip.make_interp_spline(KNOTS, x).derivative()(QUERIES),
    lambda x: ip.BSpline(np.r_[0, 0, knots(x), 5], x, 2)(QUERIES * x[3]),
    on_grid("linear"),
    on_grid("nearest", bounds_error=False),
    on_grid("cubic", solver_args={"atol": 1e-13, "rtol": 1e-13}),
    lambda x: ip.interpn(
        (KNOTS, KNOTS[::-1], KNOTS),
        np.einsum("i,j,k", x, x, x),
        4 * x.reshape(2, 3),
        bounds_error=False,
        fill_value=0,
    ),
]
