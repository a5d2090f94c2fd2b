"""The passes in order, and the one run of them that `convert`, `gaps` and the executor share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from nnferry.compiler import steps
from nnferry.compiler.compilation import Compilation
from nnferry.errors import ArgumentError, suggestion
from nnferry.formats.destination import make_folder
from nnferry.ir import Model
from nnferry.ir.copying import copy_model
from nnferry.ir.printer import format_graph
from nnferry.options import ExportOptions
from nnferry.passes import canonical, lowering
from nnferry.passes.layout import cleanup
from nnferry.passes.rules import RewriteLog, rules_in
from nnferry.passes.target import Target
from nnferry.support.records import frozen


@frozen
class Pass:
    name: str
    run: Callable[[Compilation], None]
    when: Callable[[Compilation], object] = lambda c: True
    is_optional: bool = False  # the result is right without it


_SIMPLIFY = Pass("simplify", steps.simplify, is_optional=True)
PIPELINE = (
    Pass("keep-custom", steps.keep_custom, when=lambda c: c.target.base, is_optional=True),
    _SIMPLIFY,
    Pass("stateful", steps.stateful, when=lambda c: c.options.stateful),
    Pass("io-type", steps.io_type, when=lambda c: c.options.io_type),
    Pass("dequantize", steps.dequantize, when=lambda c: c.options.dequantize),
    Pass("simplify", steps.simplify, when=lambda c: c.options.io_type or c.options.dequantize, is_optional=True),
    Pass("io-layout", steps.io_layout, when=lambda c: c.options.io_layout != "keep"),
    Pass("widen-float16", steps.widen_float16, when=lambda c: c.target.base),
    Pass("bfloat16", steps.replace_bfloat16, when=steps.has_unreadable_bfloat16),
    Pass("fp16", steps.fp16, when=lambda c: c.options.fp16),
    Pass("prepare", steps.prepare, when=lambda c: c.target.prepare),
    Pass("select-kernels", steps.select_kernels, when=steps.has_kernels_to_select, is_optional=True),
    Pass("narrow-int64", steps.narrow_int64, when=lambda c: c.target.base, is_optional=True),
    Pass("legalize", steps.legalize),
    Pass("share-masks", steps.share_masks, when=lambda c: c.has_attention, is_optional=True),
    Pass("remove-casts", steps.remove_casts, when=lambda c: c.float16_casts is not None, is_optional=True),
    Pass("layout", steps.layout, is_optional=True),
    Pass("share-sizes", steps.share_sizes, when=steps.reads_sizes, is_optional=True),
    Pass("legalize", steps.legalize_again),
    Pass("narrow-int64", steps.narrow_int64_again, when=lambda c: c.target.base, is_optional=True),
    Pass("fall-back", steps.fall_back, when=lambda c: c.target.base),
    Pass("fuse", steps.fuse),
    Pass("legalize", steps.legalize_postponed, when=lambda c: c.target.lowers_postponed),
    Pass("expose-state", steps.expose_state, when=lambda c: not c.target.holds_state),
    Pass("widen-weights", steps.widen_weights, when=lambda c: not c.target.reads_float16),
    Pass("tune", steps.tune, is_optional=True),
    Pass("work-around", steps.work_around, when=lambda c: c.target.workarounds or c.target.finish),
    Pass("share-weights", steps.share_weights, when=lambda c: c.target.folds_constants, is_optional=True),
    Pass("check", steps.check, when=lambda c: c.target.base),
)


def compile_model(model: Model, target: Target, options: ExportOptions | None = None) -> Compilation:
    """A copy of the model that the target accepts but for its gaps, and the log of how it came about."""
    return _run(PIPELINE, model, target, options or ExportOptions())


def simplified(model: Model) -> Model:
    """A copy of the model after the pass that knows no target."""
    return _run([_SIMPLIFY], model, Target("IR", lambda node: None), ExportOptions()).model


def _run(passes: Sequence[Pass], model: Model, target: Target, options: ExportOptions) -> Compilation:
    c = Compilation(copy_model(model), target, options, RewriteLog(_skipped(options.skip_passes, target)))
    _dump(c, 0, "import", [])
    for number, each in enumerate(passes):
        if each.when(c) and each.name not in c.log.skipped:
            before = len(c.log.applied)
            each.run(c)
            _dump(c, number, each.name, c.log.applied[before:])
    c.gaps = [*target.interface_gaps, *c.gaps, *target.precision_gaps(c.model.graph)]
    return c


def _skipped(names: Sequence[str], target: Target) -> frozenset[str]:
    wanted = frozenset(name.strip().lower().replace("_", "-") for name in names)
    if not wanted:
        return wanted
    passes = list(dict.fromkeys(each.name for each in PIPELINE if each.is_optional))
    rules = (*rules_in(canonical), *rules_in(lowering), *rules_in(cleanup), *target.lowerings, *target.tuning)
    optional = [*passes, *(rule.name for rule in rules)]
    hint = f"give one of {', '.join(passes)}, or a rule that the files of --dump-passes name"
    for name in sorted(wanted.difference(optional)):
        if any(each.name == name for each in PIPELINE):
            raise ArgumentError(f'"{name}" cannot be skipped, as the result depends on it', hint)
        raise ArgumentError(f'there is no optional pass or rule "{name}"{suggestion(name, optional)}', hint)
    return wanted


def _dump(c: Compilation, number: int, name: str, applied: Sequence[str]) -> None:
    if c.options.dump_passes is None:
        return
    folder = Path(c.options.dump_passes)
    make_folder(folder)
    lines = [
        *(f"# {count} x {rule}" for rule, count in Counter(applied).most_common()),
        format_graph(c.model.graph),
        "",
    ]
    (folder / f"{number:02}-{name}.txt").write_text("\n".join(lines), "utf-8", "backslashreplace")
