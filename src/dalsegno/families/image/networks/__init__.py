"""The layers of both stages, and the frozen public networks beside them."""
