"""The networks. Waveforms are (batch, samples) at 16 kHz."""
