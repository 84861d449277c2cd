"""Finds when each word of a text is spoken.

`emissions` keeps what a model made of the audio. `anchors` finds places where that is plainly the
text, and `lattice` aligns the stretches between them, so time grows in step with the length.
"""
