"""Content hashes of tensors, arrays, code, and the objects that hold them."""

from explorer.hashing.digests import Hashed, array_digest, digest, steady_digest

__all__ = ["Hashed", "array_digest", "digest", "steady_digest"]
