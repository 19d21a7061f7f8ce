"""xdist scheduling that gives all of a checkpoint's claims to one worker, so that it holds one model."""

import re

from xdist.scheduler import LoadScopeScheduling

from mechkit.plugin.selection import VARIED


class ByCheckpoint(LoadScopeScheduling):
    def _split_scope(self, nodeid: str) -> str:
        """A claim's id ends in `[checkpoint]`, or `[checkpoint|variation]`; any other test stands alone."""
        match = re.search(rf"::[^\[]*\[(.*?)({re.escape(VARIED)}[\w=.]+)?\]$", nodeid)
        return match[1] if match else nodeid
