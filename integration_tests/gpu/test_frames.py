from ..harness.frame_edits import EDITS, PROGRAMS
from ..harness.frame_table import CHOSEN, FrameEdits, FramePrograms, for_cpu, for_gpu_only


class TestEditsOnGpu(FrameEdits):
    names = for_cpu(CHOSEN) + for_gpu_only(EDITS)


class TestProgramsOnGpu(FramePrograms):
    names = for_cpu(PROGRAMS)


class TestCudaGraphsAndKernels(FramePrograms):
    names = for_gpu_only(PROGRAMS)
