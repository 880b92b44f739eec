import pytest
import torch
from torch.nn import functional as F

from gatelab.models.architectures import LAYOUTS, InputSpec, NamedArchitecture
from gatelab.models.mixture import Mixture
from gatelab.models.predictors import Hierarchy, Tree
from gatelab.models.sparse import RoutedTree, SparseTree
from gatelab.models.specialties import list_specialty_classes

MLP = NamedArchitecture(LAYOUTS["mlp"], InputSpec((6,), torch.zeros(6), 1.0), width=1 / 8)
SPECIALTY = torch.tensor([2, 0, 1, 0, 2, 0, 1])


@pytest.fixture
def x():
    torch.manual_seed(0)
    return 20 * torch.randn(40, 6)


def test_each_class_takes_its_logit_from_its_own_branch(x):
    tree = Tree(MLP, SPECIALTY).eval()
    for branch, classes in zip(tree.branches.separate(), list_specialty_classes(SPECIALTY), strict=True):
        torch.testing.assert_close(tree(x)[:, classes], branch(tree.trunk(x))[:, : len(classes)])


def test_the_hierarchy_weights_each_branch_by_its_coarse_probability(x):
    model = Hierarchy(MLP, SPECIALTY).eval()
    features = model.trunk(x)
    for branch, classes in zip(model.branches.separate(), list_specialty_classes(SPECIALTY), strict=True):
        coarse = model.head(features).softmax(1)[:, classes].sum(1, keepdim=True)
        torch.testing.assert_close(
            model(x)[:, classes].exp(), coarse * branch(features)[:, : len(classes)].softmax(1)
        )


def test_the_dense_mixture_has_jacobs_loss(x):
    model, y = Mixture(MLP, classes=7, experts=3).eval(), torch.arange(40) % 7
    features = model.trunk(x)
    gate = model.gate(features).softmax(1)
    mixed = sum(
        gate[:, [k]] * expert(features).softmax(1) for k, expert in enumerate(model.experts.separate())
    )
    torch.testing.assert_close(model.loss(x, y), F.nll_loss(mixed.log(), y))


@pytest.mark.parametrize("top_k", [1, 2, 3])
def test_the_sparse_tree_runs_only_its_top_k_branches(x, top_k):
    routed = RoutedTree(Tree(MLP, SPECIALTY), (6,))
    sparse, rows = SparseTree(routed, top_k), []
    for branch in sparse.branches.branches:
        branch.register_forward_hook(lambda module, inputs, output: rows.append(len(output)))
    logits = sparse(x)
    assert sum(rows) == top_k * len(x)

    specialty_probabilities = routed(x).softmax(1) @ F.one_hot(SPECIALTY).float()
    selected = (specialty_probabilities >= specialty_probabilities.topk(top_k).values[:, -1:])[:, SPECIALTY]
    torch.testing.assert_close(logits, routed.tree(x).masked_fill(~selected, -torch.inf))
    assert torch.equal(logits.argmax(1), routed.predict_by_top_k(x)[top_k - 1])
    torch.testing.assert_close(torch.cat([sparse(part) for part in x.split(7)]), logits)


def test_training_the_routing_head_does_not_modify_the_tree(x):
    routed = RoutedTree(Tree(MLP, SPECIALTY), (6,)).train()
    before = {name: tensor.clone() for name, tensor in routed.tree.state_dict().items()}
    routed.loss(x, None).backward()
    torch.optim.SGD(routed.parameters(), lr=1).step()
    torch.testing.assert_close(routed.tree.state_dict(), before, rtol=0, atol=0)
