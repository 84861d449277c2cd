"""Optimizers, schedules, the moving average and freezing."""
