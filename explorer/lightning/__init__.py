"""Lightning callbacks, for `lightning` and `pytorch_lightning` alike.

Trainer(..., callbacks=[ExplorerCallback(layers=["global_pool"])])
"""
