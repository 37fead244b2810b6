"""Ask a Kubernetes cluster what would happen, and change nothing."""

from moorage.whatif.answer import Answer
from moorage.whatif.question import whatif

__all__ = ["Answer", "whatif"]
