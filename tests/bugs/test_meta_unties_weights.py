import copy
import io

import pytest
import torch
from support import DEVICE
from torch import nn

from bugbook.bugs.meta_unties_weights.fix import load_state_dict, to_empty
from bugbook.bugs.rotary_buffer_rounded.fix import keep_dtype
from bugbook.bugs.saved_view_storage.fix import save


def build(device=DEVICE):
    with torch.device(device):
        model = nn.Sequential(nn.Embedding(6, 4), nn.Linear(4, 4), nn.Linear(4, 6, bias=False))
        model[2].weight, model[1].bias.requires_grad = model[0].weight, False
        model[0].register_buffer("count", torch.arange(3))
        model[2].register_buffer("count", model[0].count)
    return model


def is_tied(model):
    return model[0].weight is model[2].weight and model[0].count is model[2].count


def trained(model):
    optimizer, tokens = torch.optim.AdamW(model.parameters(), lr=0.1), torch.arange(6).to(DEVICE)
    for _ in range(3):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(tokens), tokens.flip(0)).backward()
        optimizer.step()
    return list(model.parameters()), optimizer.state_dict()["state"]


def from_a_file(state):
    save(state, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@pytest.fixture(params=[False, True], ids=["", "swap_tensors"])
def _either_conversion(request):
    torch.__future__.set_swap_module_params_on_conversion(request.param)
    yield
    torch.__future__.set_swap_module_params_on_conversion(False)


@pytest.mark.usefixtures("_either_conversion")
@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize(
    "stored", [from_a_file, lambda state: {k: v.clone() for k, v in state.items()}]
)
def test_it_trains_as_the_model_that_was_built_plainly(assign, stored):
    plain, model = build(), build("meta")
    if not assign:
        assert to_empty(model, device=DEVICE) is model
    assert load_state_dict(model, stored(plain.state_dict()), assign=assign) == ([], [])
    assert is_tied(model)
    assert is_tied(copy.deepcopy(model))
    torch.testing.assert_close(trained(model), trained(plain))


@pytest.mark.parametrize("missing", ["0.weight", "2.weight"])
def test_either_name_is_enough_even_after_a_strict_load_has_failed(missing):
    plain, model = build(), build("meta")
    state = {key: value for key, value in plain.state_dict().items() if key != missing}
    with pytest.raises(RuntimeError, match="Missing key"):
        load_state_dict(model, state, assign=True)
    assert load_state_dict(model, state, strict=False, assign=True).missing_keys == [missing]
    assert is_tied(model)
    torch.testing.assert_close(model.state_dict(), plain.state_dict())


def test_shards_can_be_loaded_one_by_one():
    plain, model = build(), build("meta")
    for key, value in plain.state_dict().items():
        load_state_dict(model, {key: value}, strict=False, assign=True)
    assert is_tied(model)
    torch.testing.assert_close(model.state_dict(), plain.state_dict())


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("change", [torch.neg, torch.t, lambda x: x.to("meta")])
def test_an_untied_checkpoint_is_refused_before_anything_is_loaded(assign, change):
    model, state = build(), build().state_dict()
    state["2.weight"], before = change(state["2.weight"]), copy.deepcopy(model.state_dict())
    with pytest.raises(ValueError, match=r"0\.weight and 2\.weight are tied"):
        load_state_dict(model, state, assign=assign)
    torch.testing.assert_close(model.state_dict(), before)


@pytest.mark.parametrize(
    "value", [torch.tensor([torch.nan, 1]), torch.ones(0), torch.eye(2).to_sparse()]
)
def test_equal_copies_of_odd_values_are_accepted(value):
    model = nn.ParameterList([nn.Parameter(torch.empty(value.shape, device="meta"))] * 2)
    load_state_dict(model, {"0": value.clone(), "1": value.clone()}, assign=True)
    assert model[0] is model[1]
    assert not model[0].is_meta


def test_a_wrapper_that_renames_the_keys_hides_neither_the_tie_nor_a_conflict():
    wrappers = pytest.importorskip("torch.distributed.algorithms._checkpoint.checkpoint_wrapper")
    model, state = wrappers.checkpoint_wrapper(build("meta")), build().state_dict()
    load_state_dict(model, state, assign=True)
    assert is_tied(model)
    with pytest.raises(ValueError, match="are tied"):
        load_state_dict(model, {**state, "2.weight": -state["2.weight"]}, assign=True)


def test_assign_holds_for_one_call_only():
    state, later = build().state_dict(), build()
    weight = later[0].weight
    load_state_dict(build("meta"), state, assign=True)
    later.load_state_dict(state)
    build("meta").load_state_dict(state, assign=True)
    load_state_dict(later, state)
    assert later[0].weight is later[2].weight is weight


def test_only_names_that_were_tied_become_tied():
    model, one = nn.Linear(1, 1, device="meta"), torch.ones(1, 1)
    model.other = nn.Parameter(torch.empty(1, 1, device="meta"))
    model.requires_grad_(False)  # frozen parameters may share memory
    load_state_dict(model, {"weight": one, "other": one, "bias": one[0]}, assign=True)
    assert len(list(model.parameters())) == 3
    assert load_state_dict(nn.ReLU(), {}) == ([], [])


def test_without_recurse_the_children_are_left_alone():
    model = build("meta")
    model.own = model.again = model[0].weight
    to_empty(model, device=DEVICE, recurse=False)
    assert (model.own is model.again, model.own.is_meta) == (True, False)
    assert model[0].weight.is_meta


def test_a_recurrent_layer_runs_with_the_tied_weight():
    def rnn():
        layer = nn.RNN(3, 3)
        layer.weight_hh_l0 = layer.weight_ih_l0
        return layer

    with torch.device("meta"):
        model = rnn()
    plain, x = rnn(), torch.ones(2, 3)
    load_state_dict(to_empty(model, device="cpu"), plain.state_dict())
    ours, theirs = (torch.autograd.grad(m(x)[0].sum(), m.parameters()) for m in (model, plain))
    torch.testing.assert_close(ours, theirs)


def test_a_compiled_model_under_inference_mode():
    plain, model = (torch.compile(build(device), backend="eager") for device in (DEVICE, "meta"))
    with torch.inference_mode():
        load_state_dict(model, plain.state_dict(), assign=True)
    assert is_tied(model._orig_mod)


def test_it_works_with_a_buffer_that_keeps_its_dtype():
    model = build("meta")
    model[1].register_buffer("inv_freq", torch.empty(4, device="meta"), persistent=False)
    to_empty(keep_dtype(model, "inv_freq").bfloat16(), device=DEVICE)
    assert is_tied(model)
    assert (model[0].weight.dtype, model[1].inv_freq.dtype) == (torch.bfloat16, torch.float32)
    assert "1.inv_freq" not in model.state_dict()


def test_a_tie_that_the_model_has_lost_is_not_assigned_as_shared_memory():
    model, state = build("meta"), build().state_dict()
    model[2].weight = nn.Parameter(model[2].weight.clone())  # as model.to("meta") leaves it
    with pytest.raises(ValueError, match="share memory"):
        load_state_dict(model, state, assign=True)
    assert model[0].weight.is_meta
    load_state_dict(model, {**state, "2.weight": state["2.weight"].clone()}, assign=True)
    assert model[0].weight.data_ptr() != model[2].weight.data_ptr()
