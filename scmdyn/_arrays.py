"""Names for the array types that every layer passes around."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
