from ..harness.world_table import WorldTable


class TestChangesOnGpu(WorldTable):
    module = "worlds"


class TestRandomInputRelationsOnGpu(WorldTable):
    module = "relations"
