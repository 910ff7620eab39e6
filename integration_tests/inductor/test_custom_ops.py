from ..harness import edits
from ..harness.edit_table import EditTable


class TestEditsOnCpu(EditTable):
    certain = edits.CPU
    uncertain = edits.UNCERTAIN
    stale_without_digests = 30
