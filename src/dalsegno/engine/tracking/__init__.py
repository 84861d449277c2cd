"""Where a run reports to: its logs, the terminal and dashboards."""
