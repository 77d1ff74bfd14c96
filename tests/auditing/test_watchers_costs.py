"""The watchers of wasted time and memory."""

import inspect
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

import bugbook
from bugbook import fixes


def hits_of(bug, program):
    with bugbook.audit() as audit:
        program()
    assert bug not in audit.not_watched
    return [hit for hit in audit.hits if hit.bug == bug]


def marked(program):
    """The file and the number of the line that ends in `# here`."""
    lines, first = inspect.getsourcelines(program)
    return __file__, first + next(i for i, line in enumerate(lines) if line.endswith("# here\n"))


def places(hits):
    return [(str(Path(hit.file)), hit.line) for hit in hits]


def packed(steps):
    return pack_padded_sequence(torch.ones(steps, 8, 4), [steps - i for i in range(8)])


class TestQuadraticBackward:
    @pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
    def test_a_long_packed_batch_that_comes_late_is_a_hit_at_the_layer(self, kind):
        def program():
            rnn = kind(4, 64, num_layers=2, bidirectional=True)
            for steps in (10, 10, 10, 200):
                output, _ = rnn(packed(steps))  # here
                output.data.sum().backward()

        hits = hits_of("quadratic_backward", program)
        assert places(hits) == [marked(program)]
        assert hits[0].calls == 1
        assert "200 slices" in hits[0].seen

    def test_a_loop_is_one_hit_at_its_slice_once_it_has_run_twice(self):
        def program():
            x = torch.ones(8, 200, 64, requires_grad=True)
            for _ in range(3):
                loss = sum(x[:, t] for t in range(200)).sum()  # here
                loss.backward()

        hits = hits_of("quadratic_backward", program)
        assert (places(hits), hits[0].calls) == ([marked(program)], 3)

    def test_a_loop_that_runs_once_is_a_hit_at_the_backward_pass(self):
        def program():
            x = torch.ones(8, 200, 64, requires_grad=True)
            states, _ = nn.GRU(64, 64, batch_first=True)(x)
            loss = sum(states[:, t] for t in range(200)).sum()
            packed(10)
            loss.backward()  # here

        assert places(hits_of("quadratic_backward", program)) == [marked(program)]

    def test_near_misses_are_silent(self):
        def program():
            rnn = nn.LSTM(4, 64)
            rnn(packed(200))  # no backward pass follows
            fixes.run_packed(rnn, packed(200))[0].data.sum().backward()
            x = torch.ones(200, 512, requires_grad=True)
            sum(x[:t].sum() for t in range(200)).backward()  # these need what they fill
            sum(x.detach().requires_grad_()[t] for t in range(200)).sum().backward()
            for t in range(200):
                x[t].sum().backward()

        assert hits_of("quadratic_backward", program) == []

    @pytest.mark.filterwarnings("ignore:.*torch.jit.script")
    @pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
    def test_a_layer_can_still_be_scripted(self, kind):
        rnn, x = kind(4, 4), packed(10)
        with bugbook.audit():
            output, _ = torch.jit.script(rnn).forward__1(x)
        assert torch.equal(output.data, rnn(x)[0].data)


class TestMatmulBroadcastMemory:
    @pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
    def test_a_large_batch_that_comes_late_is_a_hit(self, mode):
        def program():
            weight = torch.ones(8, 64, 64, requires_grad=True)
            for batch in (2, 2, 2, 256):
                with mode():
                    torch.ones(batch, 8, 1, 64) @ weight  # here

        hits = hits_of("matmul_broadcast_memory", program)
        assert places(hits) == [marked(program)]
        assert "copied 32 MiB" in hits[0].seen

    def test_both_operands_count(self):
        a, b = torch.ones(32, 1, 2, 2048), torch.ones(32, 2048, 2)
        (hit,) = hits_of("matmul_broadcast_memory", lambda: a @ b)
        assert "copied 32 MiB" in hit.seen

    def test_near_misses_are_silent(self):
        def program():
            x, weight = torch.ones(256, 8, 1, 64), torch.ones(8, 64, 64, requires_grad=True)
            fixes.matmul(x, weight).sum().backward()
            torch.einsum("nhij,hjk->nhik", x, weight).sum().backward()
            x @ weight.expand(256, -1, -1, -1).contiguous()  # the program's own copy
            torch.ones(256, 8, 32, 64) @ weight  # the data is as large as the copy
            x @ torch.ones(8, 256, 64, 64).transpose(0, 1)  # copied, but not broadcast

        assert hits_of("matmul_broadcast_memory", program) == []

    def test_copies_of_every_kind_are_as_they_were(self):
        x = torch.randn(2, 3, 4, 5, dtype=torch.cfloat)

        def copies():
            last = x.real.contiguous(memory_format=torch.channels_last)
            dense = [x.conj().clone(), x.mT.clone(), last, x.conj().imag.clone()]
            return [*dense, x.to_sparse().clone().to_dense()]

        with bugbook.audit() as audit:
            watched = copies()
        assert "matmul_broadcast_memory" not in audit.not_watched
        torch.testing.assert_close(watched, copies(), rtol=0, atol=0, check_stride=True)


class TestMatmulSizeOneDim:
    def test_a_last_batch_of_one_is_a_hit_where_matmul_chooses_bmm(self):
        def program():
            weight = torch.ones(512, 512)
            for batch in (4, 4, 4, 1):
                torch.ones(batch, 128, 512).transpose(0, 1) @ weight  # here

        x = torch.ones(1, 2, 3, requires_grad=True).transpose(0, 1)
        chosen = (x @ torch.ones(3, 3)).grad_fn.next_functions[0][0].name()
        expected = [marked(program)] if chosen == "BmmBackward0" else []
        assert places(hits_of("matmul_size_one_dim", program)) == expected

    def test_near_misses_are_silent(self):
        x, weight = torch.ones(1, 128, 512).transpose(0, 1), torch.ones(512, 512)

        def products():
            fixes.folding_matmul(x, weight)
            x @ nn.Parameter(weight)
            x @ torch.ones(1, 512, 512)
            x[:4] @ weight

        assert hits_of("matmul_size_one_dim", products) == []
        assert hits_of("matmul_size_one_dim", lambda: x.bmm(weight.expand(128, -1, -1))) == []
