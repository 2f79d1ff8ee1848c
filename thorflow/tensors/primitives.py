"""Operators whose functions in `mindspore.ops` are deprecated."""

from mindspore import ops

assign, cast, unstack = ops.Assign(), ops.Cast(), ops.Unstack()
