from tests.engine.conftest import train

__all__ = ["train"]
