"""A live model that is spread over ranks: gather its weights on rank 0, or capture its layers on every rank."""

from explorer.recording.distributed.capturing import capture
from explorer.recording.distributed.gathering import gather_state_dict

__all__ = ["capture", "gather_state_dict"]
