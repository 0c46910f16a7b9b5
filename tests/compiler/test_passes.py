import torch

from torchbgs.compiler.passes import hoist_scalars


class Scale(torch.nn.Module):
    def forward(self, plane, setting):
        return plane * (setting / 3).sqrt() + (plane.int() + (2 * setting).int())


def test_hoisting_stores_each_scalar_and_keeps_the_result():
    inputs = (torch.arange(12.0).view(3, 4), torch.tensor(7.3, dtype=torch.float64))
    program = torch.export.export(Scale(), inputs)
    hoist_scalars(program.graph_module)
    hoisted = program.graph.find_nodes(op="call_function", target=torch.ops.aten.as_strided.default)
    assert [node.meta["val"].dtype for node in hoisted] == [torch.float32, torch.int32]
    assert torch.equal(program.module()(*inputs), Scale()(*inputs))
