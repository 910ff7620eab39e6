"""How an adapter tells `kcache explain` what the keys of one kind mean."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

Details = Mapping[str, Mapping[str, str]]
"""A key spelt out: values by section and subject, as in `{"host": {"the GPU": "H100"}}`."""
LINKING_FIELDS = ("follows", "encloses_others", "when_link_is_broken")
"""The fields of `Wording` that tie misses together. Each miss keeps them, so that a process
without the adapter can do that too."""


@dataclass(frozen=True)
class Section:
    """How one section of a key's `Details` is stored and compared."""

    follows: Sequence[str] = ()
    """Its differences are left out when one of these sections has any, as they result from it."""
    is_last_resort: bool = False
    """Whether its differences are left out when any section that is not a last resort has some."""
    when_absent: str | None = None
    """The value of a subject that one side lacks. By default such a subject is not compared."""
    is_long: bool = False
    """Whether records hold only its values. They are compared where both sides' subjects agree."""
    is_shared: bool = True
    """Whether records hold it at all."""


@dataclass(frozen=True)
class Wording:
    """An adapter's own words for why an entry of one kind missed. Every field is optional.

    Most adapters need only the first two:

        Wording(parts={"flags": "a compiler flag"}, work=["source"])
    """

    parts: Mapping[str, str] = field(default_factory=dict)
    """For each part of the key, the subject of a sentence like "a compiler flag is different"."""
    work: Sequence[str] = ()
    """The parts that say what is compiled, rather than how. A miss is compared with the entries
    that agree in the first of these that its key has."""
    when_new: Mapping[str, str] = field(default_factory=dict)
    """By part, what to say when no entry can be compared with a key that has this part."""
    sections: Mapping[str, Section] = field(default_factory=dict)
    """For keys with `Details`: the sections that need more than a plain comparison."""
    work_section: str = ""
    """The section that says what is compiled. Entries that agree in it are compared as well."""
    implies: Mapping[str, str] = field(default_factory=dict)
    """By subject, another subject that changes with it and so is not shown beside it."""
    variants: Callable[[Details, Sequence[str]], str] | None = None
    """Says why none of the stored variants was accepted, given the miss's details and those."""
    follows: str = ""
    """The kind that is looked up just before this one, for the same function, and whose miss is
    then the cause of this one's."""
    encloses_others: bool = False
    """Whether the misses of other kinds during this one's compile are put down to its miss."""
    when_link_is_broken: str = ""
    """What to say when an entry of the kind that it `follows` names one that the store lacks."""
    are_independent: bool = False
    """Whether one run's entries of this kind never explain one another's misses."""
