import pytest

from billhook.errors import UserError

torch = pytest.importorskip("torch")

from billhook.recipes.hook import attach_recipe  # noqa: E402
from tests.recipes import small_training as small  # noqa: E402

pytestmark = pytest.mark.training


@pytest.fixture
def recipe(tmp_path):
    (tmp_path / "recipe.yaml").write_text(
        "modifiers:\n- !DistillationModifier\n  hardness: 0.75\n  temperature: 3\n  end_epoch: 1\n"
    )
    return tmp_path / "recipe.yaml"


def test_the_loss_is_the_weighted_sum_until_the_end_epoch(recipe):
    student, teacher = small.build_network(), small.build_network(seed=1)
    optimizer = small.create_sgd(student)
    hook = attach_recipe(recipe, student, optimizer, 1, teacher=teacher)
    inputs = 20 * torch.randn(8, 3, 6, 6)
    logits = student(inputs)
    target = (teacher(inputs) / 3).softmax(1)
    divergence = (target * (target.log() - (logits / 3).log_softmax(1))).sum(1).mean()
    loss = hook.distill(logits.square().mean())
    torch.testing.assert_close(loss, 0.25 * logits.square().mean() + 0.75 * 9 * divergence)
    loss.backward()
    optimizer.step()
    assert teacher[0].weight.grad is None
    task_loss = student(inputs).mean()
    assert hook.distill(task_loss) is task_loss


def test_a_step_without_the_distillation_loss_is_rejected(recipe):
    student = small.build_network()
    optimizer = small.create_sgd(student)
    attach_recipe(recipe, student, optimizer, 1, teacher=small.build_network(seed=1))
    with pytest.raises(UserError, match=r"hook\.distill"):
        small.train(student, optimizer, [0])


def test_a_missing_or_shared_teacher_is_rejected(recipe):
    student = small.build_network()
    optimizer = small.create_sgd(student)
    with pytest.raises(UserError, match="requires a teacher"):
        attach_recipe(recipe, student, optimizer, 1)
    with pytest.raises(UserError, match="shares parameters"):
        attach_recipe(recipe, student, optimizer, 1, teacher=student)
    with pytest.warns(UserWarning, match="DistillationModifier"):
        attach_recipe(recipe, student, optimizer, 1, skip_unsupported=True)
