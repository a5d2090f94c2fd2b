"""What the compiler knows of a format or a back end."""

from __future__ import annotations

from collections.abc import Callable

from nnferry.ir import Graph, Node, Source
from nnferry.passes.refusal import Check, Refusal
from nnferry.passes.rules import RewriteLog, Rule
from nnferry.support.records import frozen


@frozen
class Gap:
    """A refusal that no rewrite removes. Without a node, it is of the model's inputs, outputs or state."""

    node: Node | None
    refusal: Refusal
    is_fatal: bool = True  # if not, the model can still be written

    @property
    def op(self) -> str:
        """The node's operator, in the source's words."""
        assert self.node is not None
        return self.node.sources[0].qualified_op if self.node.sources else self.node.op.name


@frozen
class Target:
    """A format, a back end and the NumPy executor all answer through this, for one model."""

    name: str
    refusal: Check
    lowerings: tuple[Rule, ...] = ()  # its own, tried before shared ones of the same order
    tuning: tuple[Rule, ...] = ()  # for speed only; kept where it accepts the result
    fuse: Callable[[Graph, RewriteLog], None] | None = None  # forms its integer kernels, once the layout is settled
    workarounds: tuple[Rule, ...] = ()  # for its runtime's faults; they run last
    interface_gaps: tuple[Gap, ...] = ()
    precision_gaps: Callable[[Graph], list[Gap]] = lambda graph: []  # what it runs, but not for every value
    # The operators that a node which it accepts is written as, found by a dry run of the writer.
    written_as: Callable[[Node], list[Source]] = lambda node: []
    # The same for a node together with the one before it, where the writer joins the two.
    joined_as: Callable[[Node], list[Source]] = lambda node: []
    # Gives products and look-ups on quantized weights its own kernels, where the check accepts these.
    select_kernels: Callable[[Graph, RewriteLog, Check], None] | None = None
    reads_bfloat16: bool = True  # weights of that type
    folds_constants: bool = False  # its runtime rearranges a constant once, as it loads the model
    # The rest is for a back end.
    base: Target | None = None  # the format that it reads, which must accept every node
    prepare: Callable[[Graph, RewriteLog], None] | None = None  # changes the whole graph, before legalization
    finish: Callable[[Graph, RewriteLog], None] | None = None  # works around faults that need the whole graph
    falls_back: bool = False  # what it refuses runs elsewhere
    postpones: Callable[[Node], bool] = lambda node: False  # nodes that only `base` judges until fusion is done
    lowers_postponed: bool = False  # those of them that fusion leaves and it refuses do not go to the CPU
    has_signatures: bool = True  # if not, it runs one of a file's
    holds_state: bool = True  # if not, the state becomes inputs and outputs
    reads_float16: bool = True
