"""Reading what an exported page holds, without a browser."""

import base64
import gzip
import json
import re


def page_data(path):
    """The page's data, with a placeholder for each array."""
    packed = gzip.decompress(base64.b64decode(re.search(r'id="explorer-data">([^<]*)', path.read_text())[1]))
    return json.loads(packed[4 : 4 + int.from_bytes(packed[:4], "little")])
