import copy
from dataclasses import replace

import pytest

from billhook.errors import UserError
from billhook.recipes import code_samples
from billhook.recipes.export import render_recipe_yaml
from tests.recipes.plans import NAMES, PLAN, make_plan_with_sparsities, make_schedule

torch = pytest.importorskip("torch")

from billhook.recipes.hook import attach_recipe  # noqa: E402
from tests.recipes import small_training as small  # noqa: E402

pytestmark = pytest.mark.training

STEPS_PER_EPOCH = small.STEPS_PER_EPOCH
STEPS = range(5 * STEPS_PER_EPOCH)
PLANNED = pytest.approx(
    {"0.weight": 0, "2.weight": 0.75, "4.weight": 0.9, "6.weight": 0.5}, abs=1e-3
)


@pytest.fixture
def write_recipe(tmp_path):
    def write_recipe(plan=PLAN, **changes):
        path = tmp_path / "recipe.yaml"
        path.write_text(render_recipe_yaml(plan, NAMES, replace(make_schedule(), **changes)))
        return path

    return write_recipe


def attach_to_network(recipe, make_optimizer=small.create_sgd, **options):
    network = small.build_network()
    optimizer = make_optimizer(network)
    return network, optimizer, attach_recipe(recipe, network, optimizer, STEPS_PER_EPOCH, **options)


def assert_same_weights(one, other):
    torch.testing.assert_close(one.state_dict(), other.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    "make_optimizer",
    [small.create_sgd, lambda net: torch.optim.AdamW(net.parameters(), fused=True)],
)
def test_pruned_weights_stay_zero_and_the_state_dict_keeps_its_keys(write_recipe, make_optimizer):
    network, optimizer, hook = attach_to_network(write_recipe(weight_decay=0.1), make_optimizer)
    small.train(network, optimizer, STEPS[:22])
    zeros = network[4].weight == 0
    small.train(network, optimizer, STEPS[22:])
    assert torch.equal(network[4].weight == 0, zeros)
    assert not network[4].weight[zeros].signbit().any()
    assert small.measure_sparsities(network) == PLANNED
    assert hook.sparsities()["4.weight"] == pytest.approx(0.9, abs=1e-3)
    assert network.state_dict().keys() == small.build_network().state_dict().keys()
    hook.detach()
    assert small.train(network, optimizer, [0])[0]["4.weight"] < 0.9


@pytest.mark.parametrize(("pattern", "zeros_in_four"), [("block4", {0, 4}), ("2:4", {2})])
def test_patterns_run_along_the_input_channels(write_recipe, pattern, zeros_in_four):
    network, optimizer, _ = attach_to_network(
        write_recipe(make_plan_with_sparsities(0, 0.5, 0.5, 0, pattern=pattern))
    )
    small.train(network, optimizer, STEPS)
    for weight in (network[2].weight, network[4].weight):
        counts = (weight == 0).unflatten(1, (-1, 4)).sum(2)
        assert set(counts.unique().tolist()) == zeros_in_four


def test_global_pruning_shares_one_threshold(tmp_path):
    (tmp_path / "global.yaml").write_text(
        "modifiers:\n- !GlobalMagnitudePruningModifier\n  params: __ALL_PRUNABLE__\n"
        "  init_sparsity: 0.1\n  final_sparsity: 0.7\n  start_epoch: 0\n  end_epoch: 1\n"
    )
    network, optimizer, hook = attach_to_network(tmp_path / "global.yaml")
    small.train(network, optimizer, range(STEPS_PER_EPOCH))
    hook.detach()
    assert hook.sparsity() == pytest.approx(0.7, abs=1e-3)
    assert hook.sparsities()["4.weight"] > hook.sparsities()["0.weight"] + 0.1


@pytest.mark.parametrize("stop", [1, 10, 30])
@pytest.mark.parametrize("load_first", [True, False])
def test_a_resumed_run_equals_an_uninterrupted_one(write_recipe, stop, load_first):
    recipe = write_recipe(update_frequency=0.6)
    network, optimizer, _ = attach_to_network(recipe)
    small.train(network, optimizer, STEPS[:stop])
    saved = copy.deepcopy((network.state_dict(), optimizer.state_dict()))
    small.train(network, optimizer, STEPS[stop:])

    resumed = small.build_network(seed=1)
    optimizer = small.create_sgd(resumed)
    if not load_first:
        attach_recipe(recipe, resumed, optimizer, STEPS_PER_EPOCH)
    resumed.load_state_dict(saved[0])
    optimizer.load_state_dict(saved[1])
    if load_first:
        attach_recipe(recipe, resumed, optimizer, STEPS_PER_EPOCH)
    small.train(resumed, optimizer, STEPS[stop:])
    assert_same_weights(resumed, network)


def test_mixed_precision_with_accumulation(write_recipe):
    network, optimizer, hook = attach_to_network(write_recipe())
    scaler = torch.amp.GradScaler("cpu")
    for step in STEPS:
        optimizer.zero_grad()
        for microbatch in range(2):
            with torch.autocast("cpu", torch.bfloat16):
                loss = small.compute_loss(network, 2 * step + microbatch)
            scaler.scale(loss * (float("inf") if step == 3 else 0.5)).backward()
        scaler.step(optimizer)
        scaler.update()
    assert hook.step == len(STEPS) - 1
    assert small.measure_sparsities(network) == PLANNED


def _train_as_rank(rank, recipe):
    store = torch.distributed.FileStore(str(recipe.with_name("store")), 2)
    torch.distributed.init_process_group("gloo", store=store, rank=rank, world_size=2)
    network = small.build_network(seed=rank)
    parallel = torch.nn.parallel.DistributedDataParallel(network)
    optimizer = small.create_sgd(parallel)
    attach_recipe(recipe, parallel, optimizer, STEPS_PER_EPOCH)
    small.train(parallel, optimizer, [2 * step + rank for step in STEPS])
    torch.save(network, recipe.with_name(f"{rank}.pt"))
    torch.distributed.destroy_process_group()


def test_data_parallel_ranks_end_with_the_same_pruned_model(write_recipe, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    recipe = write_recipe(frozen=("0.weight",))
    torch.multiprocessing.spawn(_train_as_rank, (recipe,), nprocs=2)
    first, second = (torch.load(recipe.with_name(f"{n}.pt"), weights_only=False) for n in (0, 1))
    assert_same_weights(first, second)
    assert small.measure_sparsities(first) == PLANNED
    assert torch.equal(first[0].weight, small.build_network()[0].weight)


def test_frozen_parameters_are_unchanged_when_a_closure_makes_the_gradients(write_recipe):
    network, optimizer, _ = attach_to_network(write_recipe(frozen=("re:0\\..*",)))
    optimizer.step(closure=lambda: small.compute_loss(network, 0).backward())
    assert torch.equal(network[0].weight, small.build_network()[0].weight)
    assert not torch.equal(network[2].bias, small.build_network()[2].bias)


def test_an_optimizer_that_calls_its_base_class_counts_each_step_once(write_recipe):
    class Derived(torch.optim.SGD):
        def step(self):
            super().step()

    small.create_sgd(small.build_network())
    network, optimizer, hook = attach_to_network(
        write_recipe(), lambda net: Derived(net.parameters())
    )
    small.train(network, optimizer, range(3))
    assert hook.step == 3


def test_a_wrapped_model_is_recognised(write_recipe):
    network = small.build_network()
    optimizer = small.create_sgd(network)
    attach_recipe(
        write_recipe(), torch.nn.ModuleDict({"backbone": network}), optimizer, STEPS_PER_EPOCH
    )
    small.train(network, optimizer, STEPS)
    assert small.measure_sparsities(network) == PLANNED


def test_all_mismatches_are_reported_before_the_first_step(write_recipe):
    network = small.build_network()[:6]
    network[4] = torch.nn.Linear(64, 16)
    with pytest.raises(UserError) as error:
        recipe = write_recipe(make_plan_with_sparsities(0.5, 0.5, 0.5, 0.5, pattern="2:4"))
        attach_recipe(recipe, network, small.create_sgd(network), STEPS_PER_EPOCH)
    assert "4.weight has the shape [16, 64], not [32, 64]" in str(error.value)
    assert "no parameter matches 6.weight" in str(error.value)
    assert "3 inputs do not divide into 2:4" in str(error.value)


def test_stopping_early_warns(write_recipe):
    with pytest.warns(UserWarning, match="less sparse than planned"):
        attach_to_network(write_recipe(), epoch=1)[2].detach()


def test_the_loop_sample_runs_and_exports_a_sparse_model(write_recipe, monkeypatch):
    from billhook.graph.inspection import inspect_model
    from billhook.graph.loading import load_model

    monkeypatch.chdir(write_recipe().parent)
    network = small.build_network()
    variables = {
        "model": network,
        "optimizer": small.create_sgd(network),
        "loader": [(torch.randn(8, 3, 6, 6), torch.arange(8) % 4)] * STEPS_PER_EPOCH,
        "loss_function": torch.nn.functional.cross_entropy,
    }
    exec(code_samples.render_training_loop(make_schedule()), variables)
    assert inspect_model(load_model("pruned.onnx")).totals.zero_weights == 864 + 1843 + 64
