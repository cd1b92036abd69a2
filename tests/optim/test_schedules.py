import pytest

import one_embedding as flow
from tests.support import assert_close, golden

GOLDEN = golden("lr_schedulers.json")
schedules = flow.optim.lr_scheduler
cases = pytest.mark.parametrize("case", GOLDEN["cases"], ids=lambda case: case["scheduler"]["name"])


def build(description, optimizer):
    kind, options = getattr(schedules, description["name"]), dict(description["kwargs"])
    parts = [build(part, optimizer) for part in description.get("schedulers", [])]
    if "lr_lambda" in options:
        options["lr_lambda"] = lambda step: 1 / (1 + step)
    return kind(parts) if kind is schedules.ChainedScheduler else kind(optimizer, *[parts] * bool(parts), **options)


def new_optimizer():
    return flow.optim.SGD([flow.nn.Parameter(flow.zeros(1))], lr=GOLDEN["base_lr"])


def rates(schedule, case, steps):
    for step in steps:
        yield schedule.optimizer.param_groups[0]["lr"]
        schedule.step(*case.get("metrics", [])[step : step + 1])


@cases
def test_matches_oneflow(case):
    assert_close(list(rates(build(case["scheduler"], new_optimizer()), case, range(16))), case["lrs"])


@cases
def test_a_saved_schedule_goes_on(case, tmp_path):
    first, second = (build(case["scheduler"], new_optimizer()) for _ in range(2))
    before = list(rates(first, case, range(9)))
    flow.save([first.optimizer.state_dict(), first.state_dict()], tmp_path)
    for target, state in zip((second.optimizer, second), flow.load(tmp_path), strict=True):
        target.load_state_dict(state)
    assert_close(before + list(rates(second, case, range(9, 16))), case["lrs"])


@pytest.mark.parametrize("case", [case for case in GOLDEN["cases"] if "metrics" not in case])
def test_a_graph_steps_its_schedule_once_per_call(case):
    optimizer = new_optimizer()
    (weight,) = optimizer.param_groups[0].parameters

    class Descent(flow.nn.Graph):
        def build(self):
            weight.sum().backward()

    graph, moves = Descent(), []
    graph.add_optimizer(optimizer, lr_sch=build(case["scheduler"], optimizer))
    for _ in case["lrs"]:
        weight.data.zero_()
        graph()
        moves.append(-weight.item())
    assert_close(moves, case["lrs"])


def test_every_schedule_has_a_case():
    assert set(schedules.__all__) - {case["scheduler"]["name"] for case in GOLDEN["cases"]} == {
        "LRScheduler",
        "WarmUpLR",
    }
    assert issubclass(schedules.WarmUpLR, schedules.WarmupLR) and not any(
        map(callable, vars(schedules.WarmUpLR).values())
    )
