from ..harness import constructs
from ..harness.construct_table import ConstructTable


class TestConstructsOnGpu(ConstructTable):
    certain = constructs.ON_GPU | constructs.CERTAIN
    uncertain = constructs.UNCERTAIN
