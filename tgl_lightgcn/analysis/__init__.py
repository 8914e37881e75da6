"""The paper's tools for taking a model apart."""

from .fitted_alpha import fit_alpha
from .second_order import influential_neighbours, second_order_coefficients, smoothness

__all__ = ["fit_alpha", "influential_neighbours", "second_order_coefficients", "smoothness"]
