"""Lightning callbacks, for `lightning` and `pytorch_lightning` alike.

Trainer(..., callbacks=[ExplorerCallback(layers=["global_pool"])])
"""

from explorer.lightning.explorer_callback import ExplorerCallback
from explorer.lightning.monitor_callback import MonitorCallback

__all__ = ["ExplorerCallback", "MonitorCallback"]
