"""Users' corpora: where the items lie, which split each is in, and their order."""
