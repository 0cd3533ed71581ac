"""Content hashes of tensors, arrays, code, and the objects that hold them."""

from explorer.hashing.arrays import array_digest
from explorer.hashing.fingerprints import Fingerprint, digest, has_branches
from explorer.hashing.state import forward_hooks
from explorer.hashing.walk import Budget, Hashed, Walk

__all__ = ["Budget", "Fingerprint", "Hashed", "Walk", "array_digest", "digest", "forward_hooks", "has_branches"]
