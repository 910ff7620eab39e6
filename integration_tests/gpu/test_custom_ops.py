from ..harness import edits
from ..harness.edit_table import EditTable


class TestEditsOnGpu(EditTable):
    certain = edits.GPU | edits.CPU
    uncertain = edits.UNCERTAIN
    stale_without_digests = 38
