from kcache_inductor.timings import _COLLECTIVE


def test_collectives_are_told_from_digests_that_happen_to_spell_one():
    assert _COLLECTIVE.search("call_function[target=torch.ops._c10d_functional.all_reduce.default]")
    assert _COLLECTIVE.search("torch.ops.symm_mem.one_shot_all_reduce")
    assert not _COLLECTIVE.search("7780c10d" + "0" * 56)
    assert not _COLLECTIVE.search("c10d" + "0" * 60)
