import psutil
import pytest

from billhook import hardware, runtime
from billhook.errors import UserError
from billhook.kernels.target import get_host_target

ZEN4_FEATURES = frozenset({"ssse3", "avx", "avx2", "fma", "avx512f", "avx512bw", "avx512vnni"})


def test_a_cgroup_quota_limits_the_cores(tmp_path):
    (tmp_path / "cpu.max").write_text("max 100000")
    assert hardware.read_cpu_quota(tmp_path) == float("inf")
    (tmp_path / "cpu.max").write_text("250000 100000")
    assert hardware.read_cpu_quota(tmp_path) == 2.5
    cpu = runtime.cpu_architecture()
    assert 1 <= cpu.num_cores <= cpu.num_logical_cores


@pytest.mark.parametrize("file_name", ["memory.max", "memory/memory.limit_in_bytes"])
def test_a_cgroup_limits_the_memory(file_name, tmp_path):
    (tmp_path / "memory").mkdir()
    for unlimited in ("max", str(2**63 - 4096)):
        (tmp_path / file_name).write_text(unlimited)
        assert hardware.get_memory_limit(tmp_path) == psutil.virtual_memory().total
    (tmp_path / file_name).write_text("123456789\n")
    assert hardware.get_memory_limit(tmp_path) == 123456789


def test_the_cpu_functions_describe_the_engines_target(capsys):
    _, isa, has_vnni = runtime.cpu_details()
    target = get_host_target()
    assert (has_vnni, isa == "avx512") == (target.has_vnni, target.lane_count == 16)
    assert runtime.cpu_avx2_compatible() == (target.lane_count >= 8)
    assert runtime.cpu_neon_compatible() == (not target.is_x86)
    runtime.print_hardware_capability()
    assert isa in capsys.readouterr().out


@pytest.mark.parametrize("isa", ["avx512", "avx2", "sse"])
def test_the_instruction_set_can_be_lowered(isa):
    features = hardware.restrict_features(ZEN4_FEATURES, isa)
    assert (hardware.get_isa_name(features), hardware.has_vnni(features)) == (isa, isa == "avx512")


@pytest.mark.parametrize("isa", ["avx512", "neon", "AVX"])
def test_an_instruction_set_that_the_cpu_lacks_is_rejected(isa):
    with pytest.raises(UserError, match=r"BILLHOOK_ISA must be one of \['avx2', 'sse'\]"):
        hardware.restrict_features(frozenset({"avx2"}), isa)
