"""Published packages, as they are installed: held to their plain runs and finite differences."""

import importlib
import warnings

import numpy as np
import pytest

import fnad
from tests.frontend.oracle import assert_close

pytestmark = [pytest.mark.packages, pytest.mark.filterwarnings("ignore:The seawater library")]
CASES = {}


def case(package, *point):
    """Register `f(module, x)`, to be checked near `point`."""

    def register(f):
        CASES[f.__name__] = package, f, np.array(point, float)
        return f

    return register


@case("tmm", 2.2, 0.3, 100, 300)
def reflectance_of_thin_films(tmm, x):
    indices, thicknesses = [1, x[0], 3.3 + 1j * x[1], 1], [np.inf, x[2], x[3], np.inf]
    found = tmm.coh_tmm("p", indices, thicknesses, 0.4, 700)
    return found["R"], found["T"]


@case("modern_robotics", 1.5, 3.0, 0.7)
def pose_of_a_robot_arm(robotics, x):
    home = np.array([[1, 0, 0, 0], [0, 1, 0, 6], [0, 0, 1, 2], [0, 0, 0, 1.0]])
    screws = np.array([[0, 0, 1, 4, 0, 0], [0, 0, 0, 0, 1, 0], [0, 0, -1, -6, 0, -0.1]]).T
    pose = robotics.FKinSpace(home, screws, x)
    return pose, robotics.JacobianSpace(screws, x), robotics.MatrixLog6(pose)


@case("modern_robotics", 0.1, 0.2, 0.3, 0.5, -0.4, 0.2)
def dynamics_of_a_robot_arm(robotics, x):
    links = np.array([np.eye(4)] * 4)
    links[:, 2, 3] = 0.09, 0.14, 0.4, 0.14
    inertias = np.array([np.diag([0.01 * m, 0.02 * m, 0.01, m, m, m]) for m in (3.7, 8.4, 2.3)])
    screws = np.array([[1, 0, 1, 0, 1, 0], [0, 1, 0, -0.089, 0, 0], [0, 1, 0, -0.089, 0, 0.425]]).T
    gravity, load = np.array([0, 0, -9.8]), np.ones(6)
    return robotics.ForwardDynamics(x[:3], x[3:], x[:3], gravity, load, links, inertias, screws)


@case("seawater", 35, 12, 1000)
def properties_of_sea_water(seawater, x):
    return seawater.dens(*x), seawater.svel(*x), seawater.ptmp(*x), seawater.cp(*x)


@case("pymap3d", 42, -82, 200, 41, -81)
def geodesy(pymap3d, x):
    place = pymap3d.geodetic2ecef(*x[:3])
    return np.array(pymap3d.ecef2aer(*place, x[3], x[4], 0.0)) / 1e3, pymap3d.ecef2geodetic(*place)[
        0
    ]


@case("geographiclib.geodesic", -41.3, 174.8, 40.9, -5.5)
def length_of_a_geodesic(geodesic, x):
    return geodesic.Geodesic.WGS84.Inverse(*x)["s12"] / 1e6


@case("transforms3d", 0.3, -0.7, 1.1)
def rotations(transforms3d, x):
    matrix = transforms3d.euler.euler2mat(*x, "rzyz")
    quaternion = transforms3d.euler.euler2quat(*x)
    turned = transforms3d.quaternions.rotate_vector(x, quaternion)
    return transforms3d.euler.mat2euler(matrix), turned


@case("colorspacious", 0.3, 0.6, 0.2)
def colour_appearance(colorspacious, x):
    return colorspacious.cspace_convert(x, "sRGB1", "CAM02-UCS")


@case("numpy_financial", 0.05, 20, 1000)
def annuities(financial, x):
    flows = np.array([-x[2], 300, 400, 500])
    return financial.pmt(*x), financial.fv(x[0], x[1], -100, x[2]), financial.npv(x[0], flows)


@case("blackscholes", 55, 50, 1, 0.03, 0.2)
def price_of_an_option(blackscholes, x):
    option = blackscholes.BlackScholesCall(*x)
    return option.price(), option.gamma()


@case("fluids", 1.5, 1.2, 0.4)
def flow_in_a_pipe(fluids, x):
    return fluids.friction_factor(1e5 * x[0], 1e-4 * x[1]), fluids.drag_sphere(1e3 * x[2])


@case("ht", 1.5, 1.2, 0.4)
def heat_exchanger(ht, x):
    return ht.effectiveness_from_NTU(x[0], x[2], "counterflow"), ht.Nu_conv_internal(
        1e5 * x[0], x[1]
    )


@case("ambiance", 3.0, 15.0, 40.0)
def standard_atmosphere(ambiance, x):
    air = ambiance.Atmosphere(1e3 * x)
    return air.density, air.speed_of_sound


@case("filterpy.kalman", 0.5, 0.1)
def kalman_filter(kalman, x):
    tracker = kalman.KalmanFilter(dim_x=2, dim_z=1)
    tracker.F, tracker.H = np.array([[1, 1], [0, 1.0]]), np.array([[1.0, 0]])
    tracker.R *= x[0]
    tracker.Q *= x[1]
    for measured in np.sin(np.arange(30.0)):
        tracker.predict()
        tracker.update(measured)
    return tracker.x, tracker.P


@case("miepython", 1.5, 0.1, 3.2)
def scattering_by_a_sphere(miepython, x):
    return miepython.efficiencies_mx(x[0] - 1j * x[1], x[2])


@case("sgp4.model", 0.18, 0.6, 0.047, 360)
def orbit_of_a_satellite(model, x):
    satellite = model.Satrec()
    satellite.sgp4init(model.WGS72, "i", 5, 18441.8, 2.8e-5, 0, 0, x[0], 5.8, x[1], 0.3, x[2], 6.1)
    return np.array(satellite.sgp4_tsince(x[3])[1]) / 1e3


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("transform", [lambda f: f, fnad.jit], ids=["eager", "jit"])
def test_a_package_is_differentiated_as_it_is(name, transform):
    package, case, point = CASES[name]
    with warnings.catch_warnings(action="ignore"):
        module = importlib.import_module(package)
    f = lambda x: np.concatenate([np.ravel(y) for y in fnad.tree.leaves(case(module, x))])
    weights = np.cos(np.arange(f(point).size))
    both = transform(fnad.value_and_grad(lambda x: f(x) @ weights))
    for x in (point, 1.01 * point):
        steps = np.diag(1e-5 * x)
        slopes = [(f(x + h) - f(x - h)) @ weights / (2 * h.sum()) for h in steps]
        value, gradient = both(x)
        assert_close(value, f(x) @ weights)
        assert_close(gradient, np.array(slopes), 1e-5)
