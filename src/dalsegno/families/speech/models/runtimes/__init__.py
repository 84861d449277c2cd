"""Whisper in the formats of other runtimes. Each export is tried in its runtime, if installed."""
