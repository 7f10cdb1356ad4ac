"""The χ² kernel map and the linear SVM that classifies its output."""

from lqar.classify.chi2 import chi2_map
from lqar.classify.svm import LinearSVM, fit_linear_svm

__all__ = ["LinearSVM", "chi2_map", "fit_linear_svm"]
