"""Every model of the transformers library, whether it is tuned, teaches, or measures.

Code that comes with a model is never run.
"""
