"""Sums in log space. SciPy's own steps give NaN slopes where a probability is zero."""

from __future__ import annotations

from scipy import special

from fnad.numpy.scipy_special import functions
from fnad.scipy._counterparts.registry import replaces

replaces(special.logsumexp)(functions.logsumexp)
replaces(special.softmax)(functions.softmax)
replaces(special.log_softmax)(functions.log_softmax)
