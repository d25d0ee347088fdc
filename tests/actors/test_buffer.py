from hypothesis import given, settings
from hypothesis import strategies as st

from crank.actors.buffer import ItemBuffer

ITEMS = st.lists(st.binary(min_size=1, max_size=6), max_size=5)
SMALL = st.integers(0, 12)
STEPS = st.tuples(
    ITEMS, SMALL, SMALL, st.none() | st.integers(1, 5), st.none() | st.integers(0, 20)
)


@settings(max_examples=150)
@given(st.integers(1, 8), st.integers(1, 30), st.integers(0, 3), st.lists(STEPS, max_size=15))
def test_it_behaves_as_a_list_would(max_items, max_bytes, evicted, steps):
    buffer, every = ItemBuffer(max_items, max_bytes, evicted), [b"gone"] * evicted
    for items, kept, back, most, room in steps:
        buffer.extend(items)
        every += items
        buffer.trim(len(every) - kept)
        while evicted < len(every) - kept and (
            len(every) - evicted > max_items or sum(map(len, every[evicted:])) > max_bytes
        ):
            evicted += 1
        size = sum(map(len, every[evicted:]))
        assert (buffer.evicted, buffer.newest, buffer.size) == (evicted, len(every), size)

        after = max(len(every) - back, 0)
        held = every[max(after, evicted) :]
        is_full = len(held) >= max_items or sum(map(len, held)) >= max_bytes
        assert buffer.is_full_after(after) == is_full
        fitting = held[:most]
        while room is not None and len(fitting) > 1 and len(b",".join(fitting)) + 1 > room:
            fitting.pop()
        assert buffer.read(after, most, room) == fitting
