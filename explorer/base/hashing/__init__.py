"""Content hashes of tensors, arrays, code, and the objects that hold them."""

from explorer.base.hashing.array_hashes import array_digest
from explorer.base.hashing.digests import Fingerprint, digest, has_branches
from explorer.base.hashing.object_state import forward_hooks
from explorer.base.hashing.walk import Budget, Hashed, Walk

__all__ = ["Budget", "Fingerprint", "Hashed", "Walk", "array_digest", "digest", "forward_hooks", "has_branches"]
