"""Find images that show the same photograph, however it was cropped, mirrored, resized or toned."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from edgekit.inputs.images import opencv

_KEYPOINTS = 200
_NEIGHBOURS = 4
_MIN_MATCHES = 4
_MIN_OVERLAP = 0.15  # of the second image
_MIN_DETAIL_CORRELATION = 0.5
_MIN_THUMBNAIL_CORRELATION = 0.99
Pair = tuple[int, int]


def _alike_as_a_whole(greys: list[np.ndarray]) -> Iterator[Pair]:
    """This also finds smooth images, which have no keypoints."""
    cv2 = opencv()
    small = np.array([cv2.resize(grey, (24, 24), interpolation=cv2.INTER_AREA) for grey in greys], np.float32)
    small -= small.mean(axis=(1, 2), keepdims=True)
    small /= np.linalg.norm(small, axis=(1, 2), keepdims=True) + 1e-6
    plain, mirrored = small.reshape(len(small), -1), small[:, :, ::-1].reshape(len(small), -1)
    for a, thumbnail in enumerate(plain):
        likeness = np.maximum(plain[:a] @ thumbnail, mirrored[:a] @ thumbnail)
        yield from ((b, a) for b in np.flatnonzero(likeness > _MIN_THUMBNAIL_CORRELATION).tolist())


def _overlaid(first: np.ndarray, second: np.ndarray, points: np.ndarray, matches: np.ndarray) -> bool:
    """Whether the detail of the two agrees once the matched points coincide. A shared watermark is not enough."""
    cv2 = opencv()
    warp, inliers = cv2.estimateAffine2D(points, matches, ransacReprojThreshold=3)
    if warp is None or inliers.sum() < _MIN_MATCHES or not 1 / 16 < np.linalg.det(warp[:, :2]) < 16:
        return False
    moved, covered = (cv2.warpAffine(x, warp, second.shape[::-1]) for x in (first, np.ones_like(first)))
    covered = cv2.erode(covered, np.ones((13, 13), np.uint8)) > 0
    if covered.mean() < _MIN_OVERLAP:
        return False
    floats = (x.astype(np.float32) for x in (moved, second))
    a, b = (np.sign(cv2.GaussianBlur(x, None, 1.5) - cv2.GaussianBlur(x, None, 4))[covered] for x in floats)
    return bool(np.mean(a * b) > _MIN_DETAIL_CORRELATION)


def _alike_in_part(greys: list[np.ndarray]) -> Iterator[Pair]:
    """One index of all keypoints proposes the pairs, so the work grows with the images and not with their pairs."""
    cv2 = opencv()
    sift = cv2.SIFT_create(_KEYPOINTS, contrastThreshold=0.01)

    def keypoints(grey: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        found, descriptors = sift.detectAndCompute(grey, None)
        places = np.array([point.pt for point in found], np.float32).reshape(-1, 2)
        return places, descriptors if found else np.empty((0, 128), np.float32)

    per_image = [keypoints(grey) for grey in greys]
    places, descriptors = (np.concatenate(part) for part in zip(*per_image, strict=True))
    if len(places) < 2 * _NEIGHBOURS:
        return
    owners = np.repeat(np.arange(len(greys)), [len(points) for points, _ in per_image])
    cv2.setRNGSeed(0)
    index = cv2.flann_Index(descriptors, {"algorithm": 1, "trees": 4})
    for a, grey in enumerate(greys):
        mirrored = cv2.flip(grey, 1)
        for view, (points, queries) in ((grey, per_image[a]), (mirrored, keypoints(mirrored))):
            if not len(points):
                continue
            nearest, distances = index.knnSearch(queries, 2 * _NEIGHBOURS, params={"checks": 32})
            rows, ranks = np.nonzero((distances < 0.6 * distances[:, -1:]) & (owners[nearest] != a))
            matched = nearest[rows, ranks]
            for b, count in Counter(owners[matched].tolist()).most_common(2 * _NEIGHBOURS):
                chosen = owners[matched] == b
                if count >= _MIN_MATCHES and _overlaid(view, greys[b], points[rows[chosen]], places[matched[chosen]]):
                    yield min(a, b), max(a, b)


def find_pairs(pixels: np.ndarray) -> list[Pair]:
    """Indices into RGB images of one size."""
    cv2 = opencv()
    greys = [cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in pixels]
    return sorted({*_alike_as_a_whole(greys), *_alike_in_part(greys)})


def groups_of(pairs: list[Pair], count: int) -> np.ndarray:
    """A number for each image, shared by those that a chain of pairs connects."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    ends = np.array(pairs, int).reshape(-1, 2).T
    return connected_components(coo_array((np.ones(len(pairs)), tuple(ends)), (count, count)), directed=False)[1]
