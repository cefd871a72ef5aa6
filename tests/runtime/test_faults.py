"""What the card would fail on, and the state of the mesh afterwards."""

import gc
import itertools
import signal
import sys

import numpy as np
import pytest
from programs import FAULTS, TRACE_ID, height_sharded, in_trace, traced, unpack_fault
from sketch import Sketch, on_device, on_host

import ttsim
from ttsim.ir import BufferType, DType, MemoryConfig
from ttsim.tape.player import Tape

T = on_device((32, 32), DType.F32)
X = np.arange(1024, dtype=np.float32).reshape(32, 32)


def allocated(model):
    gc.collect()
    with model.mesh:
        return sum(model.mesh.memory.usage(kind).allocated for kind in BufferType)


def inputs_for(model):
    """77 is beyond the embedding's table, and harmless elsewhere."""
    ports = model.program.inputs
    return [np.zeros(p.shape, np.float32) if p.ref.type.dtype.is_float else np.full(p.shape, 77) for p in ports]


@pytest.mark.parametrize("name", [name for name, case in FAULTS.items() if case["op"]])
def test_a_compiled_fault_names_its_op_place_and_rule_and_leaves_nothing_behind(name, tmp_path):
    model, case = ttsim.load(unpack_fault(name, tmp_path)), FAULTS[name]
    for _ in range(2):
        with pytest.raises(ttsim.DeviceFault) as caught:
            model.run(*inputs_for(model))
        fault = caught.value
        assert (fault.op, fault.rule) == (case["op"], case["rule"])
        assert fault.location
        if "bytes" in case:
            assert {figure: getattr(fault, figure) for figure in case["bytes"]} == case["bytes"]
            assert fault.causes == [case["cause"]]
            assert sum(tensor["bytes_per_bank"] for tensor in fault.alive) == fault.allocated
        assert allocated(model) == 0


@pytest.mark.parametrize("name", [name for name, case in FAULTS.items() if not case["op"]])
def test_a_near_miss_runs(name, tmp_path):
    model = ttsim.load(unpack_fault(name, tmp_path))
    assert not any(output.any() for output in model.run(*inputs_for(model)))
    assert model.hazards == []


def test_a_file_op_in_a_capture_names_where_the_capture_began():
    main = Sketch()
    x = main.input(T)
    main.op("begin_trace_capture", TRACE_ID, cq_id=0)
    main.op("dump_tensor", input=x, file_path="x.tensorbin")
    with pytest.raises(ttsim.DeviceFault, match="captures a trace, begun at line 0") as caught:
        main.model().run(X)
    assert (caught.value.op, caught.value.rule) == ("ttnn.dump_tensor", "capture")


def convolving(source, frees):
    main = Sketch()
    x, weight = main.input(source), main.input(on_host((32, 32, 1, 1)))
    sizes = {"in_channels": 32, "out_channels": 32, "batch_size": 1, "input_height": 4, "input_width": 8, "groups": 1}
    window = {"kernel_size": (1, 1), "stride": (1, 1), "padding": (0, 0), "dilation": (1, 1)}
    config = {"deallocate_activation": frees}
    main.op("conv2d", source, input=x, weight=weight, conv2d_config=config, **sizes, **window)
    return main.model(main.op("neg", source, input=x))


IMAGE, KERNEL = np.ones((1, 1, 32, 32), np.float32), np.ones((32, 32, 1, 1), np.float32)


def test_a_convolution_frees_its_activation_in_l1_even_if_the_caller_keeps_it():
    model = convolving(height_sharded(IMAGE.shape, 32), frees=True)
    kept = model.upload(IMAGE, KERNEL)
    for inputs in ((IMAGE, KERNEL), kept):
        with pytest.raises(ttsim.DeviceFault, match=r"ttnn\.conv2d at line 0 has freed") as caught:
            model.run(*inputs)
        assert (caught.value.op, caught.value.rule) == ("ttnn.neg", "use-after-free")
    with pytest.raises(ttsim.DeviceFault, match="has freed"):
        kept[0].numpy()


@pytest.mark.parametrize(
    ("source", "frees"), [(on_device(IMAGE.shape), True), (height_sharded(IMAGE.shape, 32), False)]
)
def test_a_convolution_spares_an_activation_in_dram_or_when_not_told(source, frees):
    np.testing.assert_array_equal(convolving(source, frees).run(IMAGE, KERNEL)[0], -IMAGE)


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        (on_device((32, 32), DType.F32, tiled=False), "a tiled 32x32xf32 .* for a row-major 32x32xf32"),
        (on_device((32, 32), DType.F32, MemoryConfig(BufferType.L1)), r"in DRAM\) for .* in L1\)"),
    ],
)
def test_a_tensor_must_be_what_the_callee_declares(declared, message):
    callee, main = Sketch(), Sketch()
    negated = callee.op("neg", T, input=callee.input(declared))
    result = main.op("func.call", T, inputs=(main.input(T),), callee=1)
    with pytest.raises(ttsim.DeviceFault, match=message) as caught:
        main.model(result, callees=[callee.program(negated)]).run(X)
    assert (caught.value.op, caught.value.rule) == ("func.call", "declared-type")


@pytest.mark.parametrize(
    ("name", "declared"),
    [
        ("reshape", on_device((16, 64), DType.BF16)),
        ("typecast", on_device((32, 32), DType.BF16, tiled=False)),
        ("from_device", on_host((32, 32), DType.F32)),
    ],
)
def test_a_result_must_be_what_its_op_gives(name, declared):
    main = Sketch()
    with pytest.raises(ttsim.DeviceFault, match=r"its result is a tiled .* but is declared") as caught:
        main.model(main.op(name, declared, input=main.input(T))).run(X)
    assert (caught.value.op, caught.value.rule) == (f"ttnn.{name}", "declared-type")


def test_weights_are_named_as_the_cause_when_they_are():
    constant, main = Sketch(), Sketch()
    large = on_device((1 << 16, 1 << 16))
    made = constant.op("empty", large)
    main.op("ttcore.load_cached", large, inputs=(), callee=1)
    with pytest.raises(ttsim.OutOfMemory, match=r"weights take 715,829,248 B") as caught:
        main.model(main.op("empty", large), callees=[constant.program(made)]).run()
    assert caught.value.causes == ["weights"]


def updating_then_looking_up(**options):
    """Writes a row of a cache in place, and then reads a table at an index that may be out of range."""
    main = Sketch()
    cache, row = main.input(on_device((1, 1, 32, 32), DType.F32)), main.input(on_device((1, 1, 1, 32), DType.F32))
    position, index = (main.input(on_device((1,), dtype, tiled=False)) for dtype in (DType.I32, DType.U32))
    main.op("update_cache", cache=cache, input=row, update_index=position, batch_offset=0)
    result = main.op("embedding", on_device((1, 32), DType.F32), input=index, weight=main.input(T))
    return main.model(result, **options)


@pytest.mark.parametrize("method", ["run", "submit"])
@pytest.mark.parametrize("calls_before", [0, 6])
def test_a_tensor_that_a_failed_call_was_updating_is_lost_and_others_are_not(method, calls_before):
    model, row = updating_then_looking_up(), np.ones((1, 1, 1, 32), np.float32)
    call = getattr(model, method)
    cache, table = model.upload(arg0=X[None, None], arg4=X).values()
    for _ in range(calls_before):
        call(cache, row, [0], [0], table)
    with pytest.raises(ttsim.DeviceFault, match="index 32"):
        call(cache, row, [1], [32], table)
    for use in (cache.numpy, lambda: call(cache, row, [1], [0], table)):
        with pytest.raises(ttsim.InputError, match="a call failed"):
            use()
    np.testing.assert_array_equal(table.numpy(), X)
    np.testing.assert_array_equal(model.run(X[None, None], row, [1], [3], table)[0], X[[3]])


@pytest.mark.parametrize("method", ["run", "submit"])
@pytest.mark.parametrize("calls_before", [0, 6])
def test_a_fault_before_the_write_spares_the_tensor(method, calls_before):
    model, row = updating_then_looking_up(), X[None, None, :1]
    call, cache = getattr(model, method), model.upload(arg0=X[None, None])["arg0"]
    for _ in range(calls_before):
        call(cache, row, [0], [0], X)
    with pytest.raises(ttsim.DeviceFault, match="index 32"):
        call(cache, row, [32], [0], X)
    np.testing.assert_array_equal(cache.numpy()[0, 0], X)


@pytest.mark.parametrize("eager", [False, True])
@pytest.mark.parametrize("is_traced", [False, True])
def test_a_write_outside_a_cache_is_a_fault_even_if_nothing_reads_the_cache(is_traced, eager):
    def update(body, cache, row, position):
        body.op("update_cache", cache=cache, input=row, update_index=position, batch_offset=0)
        return body.op("ones", T)

    main, callees = Sketch(), []
    shapes = (1, 1, 32, 32), (1, 1, 1, 32)
    inputs = [*(main.input(on_device(shape)) for shape in shapes), main.input(on_device((1,), DType.I32, tiled=False))]
    result = in_trace(main, callees, T, update, inputs) if is_traced else update(main, *inputs)
    model = main.model(result, callees=callees, eager=eager)
    for calls_before in (0, 3):
        for _ in range(calls_before):
            model.run(*map(np.ones, shapes), [31])
        with pytest.raises(ttsim.DeviceFault, match="index 32") as caught:
            model.run(*map(np.ones, shapes), [32])
        assert caught.value.op == "ttnn.update_cache"


def test_a_failed_call_spares_the_work_enqueued_before_it():
    model = updating_then_looking_up()
    cache = model.upload(arg0=0 * X[None, None])["arg0"]
    (result,) = model.enqueue(0, cache, X[None, None, :1], [0], [3], X)
    with pytest.raises(ttsim.DeviceFault, match="index 32"):
        model.run(cache, X[None, None, :1], [32], [0], X)
    np.testing.assert_array_equal(result.numpy(), X[[3]])
    np.testing.assert_array_equal(cache.numpy()[0, 0, 0], X[0])


def test_an_enqueued_update_that_another_call_prevented_does_not_seem_done():
    model, row = updating_then_looking_up(), X[None, None, :1]
    cache = model.upload(arg0=X[None, None])["arg0"]
    model.enqueue(0, X[None, None], row, [32], [0], X)
    model.enqueue(0, cache, row, [5], [0], X)
    with pytest.raises(ttsim.DeviceFault, match="index 32"):
        model.mesh.queues[0].finish()
    with pytest.raises(ttsim.InputError, match="a call failed"):
        cache.numpy()


def test_the_outputs_of_a_failed_enqueue_cannot_be_used():
    model = updating_then_looking_up()
    (result,) = model.enqueue(1, X[None, None], X[None, None, :1], [0], [32], X)
    with pytest.raises(ttsim.DeviceFault, match="index 32"):
        model.mesh.queues[1].finish()
    with pytest.raises(ttsim.InputError, match="a call failed"):
        result.numpy()


def incrementing(body, x):
    total = body.op("add", T, lhs=x, rhs=body.op("ones", T))
    body.op("copy", src=total, dst=x)
    return total


def test_a_refused_input_does_not_make_the_next_call_capture_again():
    model = traced(T, incrementing)
    (x,) = model.upload(X)
    np.testing.assert_array_equal(model.run(x)[0], X + 2)
    with pytest.raises(ttsim.InputError):
        model.run(X[:1])
    np.testing.assert_array_equal(model.run(x)[0], X + 3)


def interrupted_at(line, work):
    """Press Ctrl-C at this line of the dispatcher's and the allocator's. False if the work ends before it."""
    lines = itertools.count()

    def count(frame, event, _):
        if event == "line" and next(lines) == line:
            signal.raise_signal(signal.SIGINT)
        return count

    def enter(frame, *_):
        watched = ("allocator.py", "dispatcher.py", "handles.py", "pool.py", "traces.py")
        return count if frame.f_code.co_filename.endswith(watched) else None

    usual_handler, usual_trace = signal.signal(signal.SIGINT, signal.default_int_handler), sys.gettrace()
    sys.settrace(enter)
    try:
        work()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(usual_trace)
        assert signal.signal(signal.SIGINT, usual_handler) is signal.default_int_handler
    assert next(lines) <= line, "the interrupt was swallowed"
    return False


def test_ctrl_c_anywhere_in_the_bookkeeping_leaves_the_mesh_whole():
    def doubling():
        return traced(T, lambda body, x: body.op("add", T, lhs=x, rhs=x))

    undisturbed = doubling()
    undisturbed.run(X)
    expected = undisturbed.mesh.memory.state()
    for line in itertools.count(0, 13):
        model = doubling()
        if not interrupted_at(line, lambda model=model: model.run(X)):
            break
        np.testing.assert_array_equal(model.run(X)[0], 2 * X)
        assert model.mesh.memory.state() == expected
    assert line > 500


def test_ctrl_c_while_the_kernels_run_lets_an_update_finish(monkeypatch):
    model, row = updating_then_looking_up(), X[None, None, :1]
    cache, play = model.upload(arg0=0 * X[None, None])["arg0"], Tape.play
    model.run(cache, row, [0], [0], X)

    def interrupted(*arguments):
        play(*arguments)
        signal.raise_signal(signal.SIGINT)

    usual_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        for position in (1, 2):  # The first is repeated from a plan, and the second dispatched.
            with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
                patch.setattr(Tape, "play", interrupted)
                model.run(cache, row, [position], [0], X)
    finally:
        signal.signal(signal.SIGINT, usual_handler)
    np.testing.assert_array_equal(cache.numpy()[0, 0, :4], [X[0], X[0], X[0], 0 * X[0]])


def test_a_private_program_is_no_entry_point(open_case):
    path = open_case("trace/mlp").path
    with pytest.raises(ttsim.InputError, match=r"program 1 is private.*public programs are 0 \(main\)"):
        ttsim.load(path, program=1)


def test_a_split_may_name_an_input_by_its_place():
    main = Sketch(mesh=(2, 2))
    local = on_device((2, 2), DType.F32)
    result = main.op("neg", local, input=main.input(local, (4, 4), name="x"))
    model = main.model((result, (4, 4)), split={"arg0": (1, 0), "output0": (1, 0)})
    np.testing.assert_array_equal(model.upload(X[:4, :4])[0].on_chip((0, 1)), X[2:4, :2])


def test_a_write_from_the_host_does_not_convert():
    main = Sketch()
    target = main.input(on_device((2, 3)))
    main.op("write_tensor", host_tensor=main.input(on_host((2, 3), DType.F32)), device_tensor=target)
    with pytest.raises(ttsim.DeviceFault, match="host_tensor is f32, but must be bf16"):
        main.model(target).run(*np.ones((2, 2, 3), np.float32))
