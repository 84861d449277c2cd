"""The networks. Frames are (batch, time, width) wherever modules meet."""
