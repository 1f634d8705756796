"""Questions about why a run went as it did, each answered with `do` and `predict`."""

from scmdyn.questions import outcomes

__all__ = ["outcomes"]
