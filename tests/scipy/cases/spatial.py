import numpy as np
import scipy
from scipy import spatial
from scipy.spatial import distance
from scipy.spatial.transform import Rotation

SITES = np.sin(np.arange(24.0) ** 1.3).reshape(8, 3) + 1.2
TREE, TURN = spatial.cKDTree(SITES), Rotation.from_rotvec([0.3, -0.2, 0.5])
METRICS = ["euclidean", "sqeuclidean", "cityblock", "chebyshev", "cosine", "correlation"]
METRICS += ["canberra", "braycurtis", "seuclidean", "mahalanobis", "jensenshannon"]


def points(x):
    return SITES * x[:3] + 0.1 * x[3:]


def pair_energy(x):
    where = points(x)
    pairs = spatial.KDTree(where).query_pairs(1.0, output_type="ndarray")
    return np.sum((where[pairs[:, 0]] - where[pairs[:, 1]]) ** 2)


def forms(rotation):
    return rotation.as_matrix(), rotation.as_quat(), rotation.as_rotvec(), rotation.as_euler("zyx")


CASES = [
    lambda x: [distance.cdist(points(x), SITES[:3], metric) for metric in METRICS],
    lambda x: [
        distance.cdist(points(x), points(x)),
        distance.cdist(points(x), SITES, "minkowski", p=2 * x[1]),
    ],
    lambda x: distance.squareform(distance.pdist(points(x), w=x[:3])),
    lambda x: distance.pdist(points(x), lambda u, v: np.sum(np.sin(u - v) * x[0])),
    lambda x: [
        distance.squareform(np.outer(x, x), checks=False),
        spatial.distance_matrix(points(x), SITES),
    ],
    lambda x: [
        f(x[:3], x[3:])
        for f in (
            distance.euclidean,
            distance.sqeuclidean,
            distance.cityblock,
            distance.cosine,
            distance.minkowski,
        )
    ],
    lambda x: spatial.KDTree(points(x)).query(points(x), k=3)[0][:, 1:],
    lambda x: [TREE.query(x[:3]), spatial.cKDTree(points(x), boxsize=4).query(SITES, 2, p=1)],
    pair_energy,
]
ROTATIONS = [
    lambda x: forms(Rotation.from_rotvec(x[:3])),
    lambda x: Rotation.from_rotvec(x[:3] - [0.63, 1.27, 0.41]).apply(SITES),
    lambda x: forms(Rotation.from_euler("xyz", x.reshape(2, 3))),
    lambda x: forms(Rotation.from_quat(x[:4]).inv() * TURN),
    lambda x: [
        TURN.apply(x[:3]),
        (TURN * Rotation.from_euler("z", 40 * x[0], degrees=True)).magnitude(),
    ],
    lambda x: Rotation.from_matrix(Rotation.from_mrp(x[:3] / 3).as_matrix()).as_rotvec(),
]
if np.lib.NumpyVersion(scipy.__version__) >= "1.17.0":  # Before, `Rotation` was compiled code.
    CASES += ROTATIONS
