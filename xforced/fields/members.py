"""Which dimension of an ensemble counts its members."""

from collections.abc import Hashable

from xforced.errors import InputError
from xforced.fields.axes import is_member_dim, is_vertical
from xforced.fields.field import Field


def find_member_dim(field: Field, member_dim: Hashable | None = None) -> str:
    """`member_dim` if given, else the dimension named as members are, else the only one that could be.

    Raises:
        InputError: If there is no such dimension, or more than one.
    """
    data = field.data
    others = field.record_dims
    if member_dim is not None:
        if member_dim not in others:
            raise InputError(
                f"member_dim={member_dim!r} is not among the dimensions besides time and space: {others}."
            )
        return str(member_dim)
    named = [d for d in others if is_member_dim(data[d])]
    candidates = named or [d for d in others if data.sizes[d] > 1 and not is_vertical(data[d])]
    if not candidates:
        raise InputError(
            f"There is no member dimension in {data.dims}. Stack the runs with xr.concat(runs, 'member')."
        )
    if len(candidates) > 1:
        raise InputError(f"Any of {candidates} could count the members. Pass member_dim=.")
    return str(candidates[0])
