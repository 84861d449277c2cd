"""Alignment, wrong labels and subtitle timing, on long recordings that are joined from clips."""
