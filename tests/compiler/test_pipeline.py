import logging

from billhook.compiler.pipeline import STEP_PASSES, TENSOR_PASSES
from billhook.runtime import compile_model
from tests.runtime.small_models import build_encoder, draw_tokens, get_programs


def test_the_ir_is_dumped_after_each_pass_without_pinning_sizes(caplog):
    caplog.set_level(logging.DEBUG, "billhook.compiler")
    engine = compile_model(build_encoder().load())
    for length in (9, 30):
        engine.run(draw_tokens(2, length))
    headings = [message.partition(":")[0] for message in caplog.messages]
    positions = [headings.index(f"IR after {x.__name__}") for x in (*TENSOR_PASSES, *STEP_PASSES)]
    assert positions == sorted(positions)
    assert "= WeightGemm(" in caplog.messages[0]
    assert len(get_programs(engine)) == 1
