"""A live model that is spread over ranks: gather its weights on rank 0, or capture its layers on every rank."""

from explorer.distributed.capturing import capture
from explorer.distributed.gathering import gather_state_dict

__all__ = ["capture", "gather_state_dict"]
