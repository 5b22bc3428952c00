"""The commands, for Python. They have the runner write folders, and publish each as a report."""

from flowbench.api.evaluating import ask, evaluate, score
from flowbench.api.models import load_model
from flowbench.api.publishing import load_run

__all__ = ["ask", "evaluate", "load_model", "load_run", "score"]
