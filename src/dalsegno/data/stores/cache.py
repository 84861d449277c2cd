from dalsegno.cache import LIMIT_VARIABLE, cache_limit

__all__ = ["LIMIT_VARIABLE", "cache_limit"]
