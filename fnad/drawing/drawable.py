"""The methods that an object gets by describing itself as a diagram."""

from __future__ import annotations

import abc
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fnad.drawing.diagram import Diagram


class Drawable(abc.ABC):
    """Shows as a picture in a notebook. The drawing code is imported on first use."""

    @abc.abstractmethod
    def _diagram(self) -> Diagram: ...

    def to_dot(self) -> str:
        """Every operation, in the DOT language of Graphviz."""
        from fnad.drawing import dot

        return dot.to_dot(self._diagram())

    def _repr_svg_(self) -> str:
        from fnad.drawing import grouping, svg

        return svg.Drawing(grouping.grouped(self._diagram())).svg()

    def _repr_html_(self) -> str:
        from fnad.drawing import page

        return page.to_html(self._diagram())
