from ..harness.frame_edits import PROGRAMS
from ..harness.frame_table import FrameEdits, FramePrograms


class TestEditsOnGpu(FrameEdits):
    pass


class TestProgramsOnGpu(FramePrograms):
    names = tuple(name for name in PROGRAMS if not name.endswith("_on_gpu"))


class TestCudaGraphsAndKernels(FramePrograms):
    names = tuple(name for name in PROGRAMS if name.endswith("_on_gpu"))
