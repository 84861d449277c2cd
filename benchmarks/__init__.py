"""Dalsegno beside its peers. docs/performance.md has the commands, the method and the figures."""
