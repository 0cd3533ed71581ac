"""The plotly.js that the installed plotly ships, so that no page needs a network."""

import gzip
from functools import cache


@cache
def plotly_gzip() -> bytes:
    from plotly.offline import get_plotlyjs

    return gzip.compress(get_plotlyjs().encode(), compresslevel=6, mtime=0)
