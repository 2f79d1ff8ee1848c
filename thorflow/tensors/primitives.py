"""Operators whose functions in `mindspore.ops` are deprecated."""

from mindspore import ops

assign = ops.Assign()
cast = ops.Cast()
unstack = ops.Unstack()
