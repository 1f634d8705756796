"""A picture at several sizes, so that a large body costs no more than a small one."""

import cv2
import numpy as np

from scmdyn._arrays import Array


class Pyramid:
    """A Gaussian pyramid (Burt and Adelson 1983). Each level is made when it is first needed."""

    def __init__(self, picture: Array) -> None:
        self.size = np.array(picture.shape[1::-1])  # columns, rows
        self._levels = [picture]

    def level(self, radius: float, least: float) -> tuple[Array, int]:
        """The smallest copy in which `radius` spans `least` pixels, and the size of its pixels."""
        depth = int(np.log2(max(radius / least, 1)))
        while len(self._levels) <= depth:
            self._levels.append(cv2.pyrDown(self._levels[-1]))
        return self._levels[depth], 2**depth

    def colours(self, places: Array, radius: float, least: float) -> Array:
        """`float32[a, b, 3]` at `places[a, b, 2]`, from that level."""
        image, pixel = self.level(radius, least)
        places = (places / pixel).astype(np.float32)
        return cv2.remap(
            image, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
        ).astype(np.float32)

    def margin(self, places: Array) -> Array:
        """How far within the picture each of `places[..., 2]` lies. Outside, it is negative."""
        within = np.minimum(places, self.size - 1 - places)
        return np.minimum(within[..., 0], within[..., 1])
