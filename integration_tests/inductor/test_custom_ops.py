from ..harness import edits
from ..harness.edit_table import EDITED, KEPT, EditTable
from ..harness.shares import share_of


class TestEditsOnCpu(EditTable):
    certain = share_of(edits.CPU, always=(KEPT, EDITED))
    uncertain = edits.UNCERTAIN
    stale_without_digests = len(certain) * 2 / 3
